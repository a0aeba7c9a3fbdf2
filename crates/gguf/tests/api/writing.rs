use std::fs;
use std::io::Write;

use oxherd_gguf::{AtomicFile, DataType, Metadata, Writer};

use crate::{assert_fails, folder, info};

#[test]
fn an_unfinished_file_changes_nothing() {
    let folder = folder();
    let (old, new) = (folder.path().join("old.gguf"), folder.path().join("new.gguf"));
    fs::write(&old, "before").unwrap();
    for path in [&old, &new] {
        let start =
            || Writer::create(path, &Metadata::default(), vec![info("t", DataType::F32, &[2])]).unwrap();
        start().write(&[0; 8]).unwrap();
        let mut short = start();
        short.write(&[0; 5]).unwrap();
        assert_fails(short.finish(), "tensor \"t\": its last 3 bytes were never supplied");
        let mut long = start();
        assert_fails(long.write(&[0; 9]), "past the last tensor");
        assert_fails(long.finish(), "an earlier write failed");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read(old).unwrap(), b"before");
}

#[test]
fn what_could_not_be_read_back_is_not_written() {
    let folder = folder();
    let create =
        |metadata: &Metadata, tensors| Writer::create(folder.path().join("x.gguf"), metadata, tensors);
    let plain = |name: &str, shape: &[usize]| info(name, DataType::I8, shape);
    for (tensors, expected) in [
        (vec![plain("t", &[1]), plain("t", &[1])], "duplicate tensor \"t\""),
        (vec![plain("t", &[0])], "zero dimension"),
        (vec![plain("t", &[1; 5])], "number of dimensions"),
        (vec![plain(&"t".repeat(64), &[1])], "length is 64, past the limit of 63"),
        (vec![plain("t", &[usize::MAX, 2])], "overflows"),
        (vec![info("t", DataType::Q4K, &[32, 8])], "whole Q4_K blocks"),
    ] {
        assert_fails(create(&Metadata::default(), tensors), expected);
    }
    let mut metadata = Metadata::default();
    metadata.insert("general.alignment", 48u32);
    assert_fails(create(&metadata, vec![]), "a power of two");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_bad_destination_fails_before_any_work() {
    let folder = folder();
    assert_fails(AtomicFile::create(folder.path()), "it is a folder");
    assert_fails(AtomicFile::create(folder.path().join("new/")), "it names a folder");
    assert_fails(AtomicFile::create(folder.path().join("absent/out.npy")), "out.npy: ");
}

#[test]
fn a_commit_replaces_the_file() {
    let folder = folder();
    let path = folder.path().join("out");
    for text in ["first and longer", "second"] {
        let mut file = AtomicFile::create(&path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.commit().unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_as_for_an_ordinary_write() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = folder();
    let [ordinary, ours, link] = ["ordinary", "ours", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&ordinary, "").unwrap();
    AtomicFile::create(&ours).unwrap().commit().unwrap();
    assert_eq!(mode(&ours), mode(&ordinary));

    fs::set_permissions(&ours, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&ours, &link).unwrap();
    let mut file = AtomicFile::create(&link).unwrap();
    file.write_all(b"private").unwrap();
    file.commit().unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&ours), fs::read(&ours).unwrap()), (0o600, b"private".to_vec()));

    fs::set_permissions(&ours, fs::Permissions::from_mode(0o444)).unwrap();
    assert_fails(AtomicFile::create(&ours), "it is read-only");
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_is_written_to_and_a_failed_write_is_never_committed() {
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

    use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
    let folder = folder();
    let path = folder.path().join("pipe");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    assert_fails(oxherd_gguf::Gguf::open(&path, Default::default()), "it is a pipe or a device");

    let reader =
        fs::File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&path).unwrap();
    let [mut file, mut broken] = [(); 2].map(|()| AtomicFile::create(&path).unwrap());
    file.write_all(b"through").unwrap();
    file.commit().unwrap();
    let mut received = [0; 7];
    std::io::Read::read_exact(&mut &reader, &mut received).unwrap();
    assert_eq!(&received, b"through");

    drop(reader);
    assert_fails(broken.write_all(&vec![0; 1 << 20]), "pipe: Broken pipe");
    assert_fails(broken.commit(), "an earlier write failed");
    assert!(fs::metadata(&path).unwrap().file_type().is_fifo());
}
