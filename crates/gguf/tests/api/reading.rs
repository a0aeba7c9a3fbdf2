use std::fs;

use oxherd_gguf::{DataType, Gguf, LoadMode, Metadata, TensorData};

use crate::{assert_fails, fixture, folder, info, infos, open_bytes, read, write};

fn sample_metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.insert("general.architecture", "llama");
    metadata.insert("general.alignment", 64u32);
    metadata.insert("u8", u8::MAX);
    metadata.insert("i8", i8::MIN);
    metadata.insert("u16", u16::MAX);
    metadata.insert("i16", i16::MIN);
    metadata.insert("u32", u32::MAX);
    metadata.insert("i32", i32::MIN);
    metadata.insert("u64", u64::MAX);
    metadata.insert("i64", i64::MIN);
    metadata.insert("f32", 1e-5f32);
    metadata.insert("f64", 0.1f64);
    metadata.insert("bool", true);
    metadata.insert("tokens", vec!["", "\u{2581}é", "a\0\n"]);
    metadata.insert("ints", vec![1, -2, 3]);
    metadata.insert("floats", vec![0.5f32, -1.0]);
    metadata.insert("bools", vec![true, false]);
    metadata.insert("bytes", vec![0u8, 255]);
    metadata
}

pub fn assert_sample_tensors(file: &Gguf) {
    let expected = [
        (info("norm", DataType::F32, &[3]), 12),
        (info("embed", DataType::Q8_0, &[64, 3]), 204),
        (info("experts", DataType::Q4K, &[256, 1, 2]), 288),
        (info("kernel", DataType::F16, &[1, 3, 2, 1]), 12),
    ];
    assert_eq!(infos(file), expected.clone().map(|(info, _)| info));
    for (index, (info, len)) in expected.iter().enumerate() {
        let bytes: Vec<u8> = (index..index + len).map(|n| n as u8).collect();
        let tensor = file.tensor(&info.name).unwrap();
        assert_eq!(read(tensor), bytes);
        assert!(tensor.data.bytes().is_none_or(|mapped| mapped == bytes));
    }
}

#[test]
fn reads_what_the_gguf_package_writes_in_every_mode() {
    for mode in LoadMode::ALL {
        let file = Gguf::open(fixture("sample.gguf"), mode).unwrap();
        assert_eq!((file.version(), file.paths()), (3, &[fixture("sample.gguf")][..]));
        assert_eq!(file.metadata, sample_metadata());
        assert_sample_tensors(&file);
        let data = &file.tensors()[1].data;
        assert_eq!(data.bytes().is_some(), ["auto", "mmap", "mmap+mlock"].contains(&mode.name()));
        data.lock().unwrap();
        assert_eq!(mode.to_string().to_uppercase().parse::<LoadMode>().unwrap(), mode);
        assert_eq!(mode.locks(), mode.name().contains("mlock"));
    }
    assert_fails("direct".parse::<LoadMode>(), "expected auto, none, mmap");
}

#[test]
fn writes_the_same_bytes_as_the_gguf_package() {
    let (folder, sample) = (folder(), Gguf::open(fixture("sample.gguf"), LoadMode::None).unwrap());
    let path = folder.path().join("ours.gguf");
    let data: Vec<u8> = sample.tensors().iter().flat_map(read).collect();
    write(&path, &sample_metadata(), infos(&sample), &data);
    assert_eq!(fs::read(path).unwrap(), fs::read(fixture("sample.gguf")).unwrap());
}

#[test]
fn reads_version_2() {
    let mut bytes = fs::read(fixture("sample.gguf")).unwrap();
    bytes[4] = 2;
    let file = open_bytes(&bytes).unwrap();
    assert_eq!(file.version(), 2);
    assert_sample_tensors(&file);
}

#[test]
fn threads_read_any_range_in_every_mode() {
    // Longer than one direct read, and ending within a sector.
    let data: Vec<u8> = (0..5_000_003u32).map(|n| (n % 251) as u8).collect();
    let (folder, len) = (folder(), data.len());
    let path = folder.path().join("large.gguf");
    write(&path, &Metadata::default(), vec![info("t", DataType::I8, &[len])], &data);
    let in_file = |mode| Gguf::open(&path, mode).unwrap().tensors()[0].data.clone();
    for source in LoadMode::ALL.map(in_file).iter().chain([&TensorData::from_bytes(data.clone())]) {
        std::thread::scope(|scope| {
            for range in [0..len, 1..4097, 4032..8128, 77..len - 1, len - 1..len, len..len] {
                let data = &data;
                scope.spawn(move || {
                    let mut buf = vec![0; range.len()];
                    source.read_at(range.start, &mut buf).unwrap();
                    assert!(buf == data[range.clone()], "{range:?}");
                });
            }
        });
        assert_fails(source.read_at(len - 1, &mut [0; 2]), "cannot read 2 bytes at offset");
        assert_fails(source.read_at(usize::MAX, &mut [0; 2]), "cannot read 2 bytes at offset");
    }
}

#[test]
fn a_file_cut_after_opening_is_an_error() {
    for mode in [LoadMode::None, LoadMode::Dio] {
        let folder = folder();
        let path = folder.path().join("shrinks.gguf");
        write(&path, &Metadata::default(), vec![info("t", DataType::I8, &[9000])], &[1; 9000]);
        let file = Gguf::open(&path, mode).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
        assert_fails(file.tensors()[0].check(), "shrinks.gguf: it was cut short while in use");
    }
}

#[test]
fn checking_names_the_tensor_and_the_block() {
    let folder = folder();
    let path = folder.path().join("nan.gguf");
    let mut data = vec![0; 34 * 40_001];
    data[34 * 40_000..][..2].fill(0xff);
    let tensors = vec![info("good", DataType::Q8_0, &[32]), info("bad", DataType::Q8_0, &[32, 40_000])];
    write(&path, &Metadata::default(), tensors, &data);
    let file = Gguf::open(path, LoadMode::Auto).unwrap();
    file.tensors()[0].check().unwrap();
    assert_fails(file.tensors()[1].check(), "tensor \"bad\": Q8_0 scale of block 39999 is NaN or infinite");
}

#[cfg(target_os = "linux")]
#[test]
fn only_locking_makes_the_mapping_resident() {
    let folder = folder();
    let path = folder.path().join("resident.gguf");
    let tensors = vec![info("small", DataType::I8, &[8192]), info("large", DataType::I8, &[1 << 20])];
    write(&path, &Metadata::default(), tensors, &vec![1; 8192 + (1 << 20)]);
    let resident_kib = || -> usize {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let rss = |entry: &str| entry.split_once("Rss:")?.1.split_whitespace().next()?.parse::<usize>().ok();
        maps.split("resident.gguf").skip(1).map(|entry| rss(entry).unwrap()).sum()
    };
    let file = Gguf::open(path, LoadMode::MmapMlock).unwrap();
    file.tensors().iter().for_each(|tensor| tensor.check().unwrap());
    assert_eq!(resident_kib(), 0);
    file.tensors()[0].data.lock().unwrap();
    assert!(resident_kib() >= 8);
}

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn conformance_vocabularies_open_and_are_copied_unchanged() {
    let data = std::path::PathBuf::from(std::env::var_os("OXHERD_TEST_DATA").expect("OXHERD_TEST_DATA"));
    let folder = folder();
    let copy = folder.path().join("copy.gguf");
    let paths = fs::read_dir(data.join("vocab")).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "gguf")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let file = Gguf::open(&path, LoadMode::Auto).unwrap();
        assert!(file.metadata.require::<&[String]>("tokenizer.ggml.tokens").unwrap().len() > 30_000);
        write(&copy, &file.metadata, vec![], &[]);
        assert!(fs::read(&copy).unwrap().starts_with(&fs::read(&path).unwrap()), "{}", path.display());
    }
}
