use oxherd_gguf::{Gguf, LoadMode};

use crate::{assert_fails, fixture, folder, open_bytes};

/// A file put together field by field, with none of the writer's checks.
struct Raw(Vec<u8>);

impl Raw {
    fn new(tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".to_vec()).u32(3).u64(tensors).u64(keys)
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn u32(self, n: u32) -> Self {
        self.bytes(&n.to_le_bytes())
    }

    fn u64(self, n: u64) -> Self {
        self.bytes(&n.to_le_bytes())
    }

    fn string(self, text: impl AsRef<[u8]>) -> Self {
        self.u64(text.as_ref().len() as u64).bytes(text.as_ref())
    }

    fn tensor(self, name: &str, shape: &[u64], data_type: u32, offset: u64) -> Self {
        let start = self.string(name).u32(shape.len() as u32);
        shape.iter().fold(start, |raw, &dimension| raw.u64(dimension)).u32(data_type).u64(offset)
    }

    fn with_data(self) -> Vec<u8> {
        self.bytes(&[0; 256]).0
    }
}

#[test]
fn other_files_are_named() {
    let cases: [(&[u8], &str); 11] = [
        (b"", "model.gguf: not a GGUF file: it is empty"),
        (b"GG", "cut short"),
        (b"hello", "does not start with \"GGUF\""),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>", "an HTML page"),
        (b"<\0\0\0\0\0\0\0{\"weight\":", "a safetensors file"),
        (b"PK\x03\x04", "a zip archive"),
        (b"tjgg\x03\0\0\0", "obsolete GGML format"),
        (b"GGUF\x01\0\0\0", "version 1 is obsolete"),
        (b"GGUF\x04\0\0\0", "unknown GGUF version 4"),
        (b"GGUF\0\0\0\0", "unknown GGUF version 0"),
    ];
    for (bytes, expected) in cases {
        assert_fails(open_bytes(bytes), expected);
    }
    assert_fails(Gguf::open(fixture("big-endian.gguf"), LoadMode::Auto), "big-endian GGUF file");
    assert_fails(Gguf::open(folder().path(), LoadMode::Auto), "it is a folder");
    assert_fails(Gguf::open(fixture("absent.gguf"), LoadMode::Auto), "absent.gguf: ");
}

#[test]
fn bad_metadata_is_refused() {
    let key = |name: &str, value_type| Raw::new(0, 1).string(name).u32(value_type);
    let cases = [
        (Raw::new(u64::MAX, 0), "number of tensors is 18446744073709551615, past the limit of 1048576"),
        (Raw::new(0, 1 << 40), "number of metadata keys is 1099511627776, past the limit"),
        (Raw::new(0, 1).u64(1 << 62), "key 1 of 1: the name's length is"),
        (key("", 0), "the name is empty"),
        (Raw::new(0, 1).string(b"\xff"), "the name is not UTF-8"),
        (Raw::new(0, 2).string("a").u32(4).u32(1).string("a"), "duplicate key \"a\""),
        (key("a\x1b[2J", 13), "key \"a\\u{1b}[2J\": unknown value type 13"),
        (key("a", 9).u32(77), "unknown value type 77"),
        (key("a", 7).bytes(&[2]), "a boolean is stored as 2"),
        (key("a", 8).u64(u64::MAX), "key \"a\": the header's size in bytes is"),
        (key("a", 8).u64(1 << 20), "key \"a\": the file is cut short"),
        (key("a", 9).u32(8).u64(1 << 61), "the array length is"),
        (key("a", 9).u32(8).u64(1 << 24), "the file is cut short"),
        (
            (0..100).fold(key("a", 9), |raw, _| raw.u32(9).u64(1)),
            "nesting of arrays is 9, past the limit of 8",
        ),
        (key("general.alignment", 4).u32(0), "a power of two, not u32 0"),
        (key("general.alignment", 4).u32(24), "a power of two, not u32 24"),
        (key("general.alignment", 4).u32(1 << 31), "the alignment is 2147483648"),
        (key("general.alignment", 8).string("32"), "not string \"32\""),
    ];
    for (raw, expected) in cases {
        assert_fails(open_bytes(&raw.with_data()), expected);
    }
}

#[test]
fn bad_tensors_are_refused() {
    let one = |shape: &[u64], data_type, offset| Raw::new(1, 0).tensor("t", shape, data_type, offset);
    let two = |name, offset| Raw::new(2, 0).tensor("t", &[9], 0, 32).tensor(name, &[9], 0, offset);
    let cases = [
        (one(&[4, 0], 0, 0), "tensor \"t\": its shape [4, 0] has a zero dimension"),
        (one(&[1 << 32, 1 << 32], 0, 0), "tensor \"t\": its size overflows"),
        (one(&[1 << 63], 0, 0), "overflows"),
        (one(&[1; 5], 0, 0), "number of dimensions is 5"),
        (Raw::new(1, 0).string("t").u32(u32::MAX), "number of dimensions is 4294967295"),
        (one(&[16, 2], 8, 0), "16 values do not fill whole Q8_0 blocks of 32"),
        (one(&[32], 200, 0), "tensor \"t\": unknown tensor type 200"),
        (one(&[32], 31, 0), "Q4_0_4_4 has been retired from GGUF: use a Q4_0 file"),
        (one(&[1], 0, 4), "its offset 4 is not a multiple of the alignment, 32"),
        (one(&[1], 0, u64::MAX - 31), "tensor \"t\": the file is cut short"),
        (one(&[100], 0, 0), "it has 313 bytes, but needs at least 464"),
        (two("t", 96), "duplicate tensor \"t\""),
        (two("u", 32), "tensors \"t\" and \"u\" overlap"),
        (two("u", 0), "tensors \"u\" and \"t\" overlap"),
        (Raw::new(1000, 0), "tensor 1 of 1000: the name is empty"),
    ];
    for (raw, expected) in cases {
        assert_fails(open_bytes(&raw.with_data()), expected);
    }
}

#[test]
fn unusual_but_valid_files_open() {
    assert!(open_bytes(&Raw::new(0, 0).0).unwrap().tensors().is_empty());
    let out_of_order = Raw::new(2, 0).tensor("late", &[8], 0, 128).tensor("scalar", &[], 0, 0);
    assert_eq!(open_bytes(&out_of_order.with_data()).unwrap().tensor("scalar").unwrap().shape, [1]);
}

#[test]
fn strings_that_are_not_utf8_are_kept_but_are_not_text() {
    let name = Raw::new(0, 2).string("name").u32(8).string(b"caf\xe9");
    let both = name.string("tokens").u32(9).u32(8).u64(2).string("a").string(b"\x80");
    let metadata = open_bytes(&both.0).unwrap().metadata;
    assert_fails(metadata.get::<&str>("name"), "a string that is not UTF-8 (\"caf\\xe9\")");
    assert_fails(metadata.get::<&[String]>("tokens"), "not UTF-8 (\"\\x80\") at index 1");
    assert_eq!(metadata.require::<Vec<&[u8]>>("tokens").unwrap(), [b"a", b"\x80"]);
}

#[test]
fn every_cut_is_refused() {
    let bytes = std::fs::read(fixture("sample.gguf")).unwrap();
    // The last tensor has 12 bytes, and nothing needs the padding after it.
    let needed = bytes.len() - 64 + 12;
    for len in 1..needed {
        assert_fails(open_bytes(&bytes[..len]), "the file is cut short");
    }
    open_bytes(&bytes[..needed]).unwrap();
}
