use std::fs;
use std::path::{Path, PathBuf};

use oxherd_gguf::{DataType, Error, Gguf, LoadMode, Metadata, Split, Writer};

use crate::reading::assert_sample_tensors;
use crate::{assert_fails, fixture, folder, info, write};

fn shard(folder: &Path, number: u16) -> PathBuf {
    folder.join(format!("split-{number:05}-of-00003.gguf"))
}

/// Opens a copy of the split fixture after `change` has been made to its folder.
fn open_after<T>(change: impl FnOnce(&Path) -> T) -> Result<Gguf, Error> {
    let folder = folder();
    for number in 1..=3 {
        fs::copy(shard(&fixture(""), number), shard(folder.path(), number)).unwrap();
    }
    change(folder.path());
    Gguf::open(shard(folder.path(), 1), LoadMode::None)
}

fn replace_last(folder: &Path, count: u16, total: i32, names: &[&str]) {
    let mut metadata = Metadata::default();
    metadata.insert("split.no", 2u16);
    metadata.insert("split.count", count);
    metadata.insert("split.tensors.count", total);
    let tensors = names.iter().map(|name| info(name, DataType::I8, &[1])).collect();
    write(&shard(folder, 3), &metadata, tensors, &vec![0; names.len()]);
}

#[test]
fn shards_join_into_one_model() {
    let paths = [1, 2, 3].map(|number| shard(&fixture(""), number));
    let file = Gguf::open(&paths[0], LoadMode::Auto).unwrap();
    assert_eq!(file.paths(), paths);
    assert_sample_tensors(&file);
    assert_eq!(file.metadata.iter().map(|(key, _)| key).collect::<Vec<_>>(), ["general.architecture"]);
}

#[test]
fn a_later_shard_names_the_first() {
    let first = shard(&fixture(""), 1);
    let expected = format!("it is shard 2 of 3 of a split model: open the first, {}", first.display());
    assert_fails(Gguf::open(shard(&fixture(""), 2), LoadMode::Auto), &expected);
}

#[test]
fn a_renamed_first_shard_says_what_its_name_must_be() {
    let folder = folder();
    let path = folder.path().join("model.gguf");
    fs::copy(shard(&fixture(""), 1), &path).unwrap();
    assert_fails(Gguf::open(path, LoadMode::Auto), "its name must end in -00001-of-00003.gguf");
}

#[test]
fn wrong_shards_are_refused() {
    let missing = open_after(|folder| fs::remove_file(shard(folder, 2)).unwrap());
    assert_fails(missing, "split-00002-of-00003.gguf: shard 2 of 3 is missing");
    let misnumbered = open_after(|folder| fs::copy(shard(folder, 3), shard(folder, 2)).unwrap());
    assert_fails(misnumbered, "it should be shard 2 of 3, but holds shard 3 of 3");
    let whole = open_after(|folder| fs::copy(fixture("sample.gguf"), shard(folder, 2)).unwrap());
    assert_fails(whole, "but holds shard 1 of 1");
    let empty = open_after(|folder| fs::write(shard(folder, 3), []).unwrap());
    assert_fails(empty, "split-00003-of-00003.gguf: not a GGUF file: it is empty");
    assert_fails(open_after(|f| replace_last(f, 4, 4, &["a", "b"])), "but holds shard 3 of 4");
    assert_fails(
        open_after(|f| replace_last(f, 2, 4, &["a", "b"])),
        "shard's number is 3, past the limit of 2",
    );
    assert_fails(open_after(|f| replace_last(f, 3, 9, &["a", "b"])), "counts 9 tensors in all, not 4");
    assert_fails(open_after(|f| replace_last(f, 3, 4, &["a"])), "counts 4 tensors in all, not 3");
    assert_fails(open_after(|f| replace_last(f, 3, 4, &["a", "norm"])), "duplicate tensor \"norm\"");
}

#[test]
fn written_shards_are_those_of_the_gguf_package() {
    let (folder, file) = (folder(), Gguf::open(shard(&fixture(""), 1), LoadMode::Auto).unwrap());
    let by_count = Split::Tensors { most: 2.try_into().unwrap(), empty_first: true };
    for split in [by_count, Split::Counts(file.shard_tensors().to_vec())] {
        let tensors = file.tensors().iter().map(|it| info(&it.name, it.data_type, &it.shape)).collect();
        let mut writer =
            Writer::create_split(&folder.path().join("split.gguf"), &file.metadata, tensors, &split).unwrap();
        file.tensors().iter().for_each(|tensor| writer.write(tensor.data.bytes().unwrap()).unwrap());
        writer.finish().unwrap();
        for number in 1..=3 {
            let [ours, theirs] =
                [folder.path(), &fixture("")].map(|folder| fs::read(shard(folder, number)).unwrap());
            assert!(ours == theirs, "shard {number}");
        }
    }
}

#[test]
fn a_size_limit_fills_each_shard_and_never_leaves_one_empty() {
    let tensors = [200, 33, 1, 1, 96, 97].map(|len| info("t", DataType::I8, &[len]));
    let shards = Split::Bytes { most: 96, empty_first: false }.shards(Path::new("a.b"), &tensors).unwrap();
    let found: Vec<_> = shards.iter().map(|shard| (shard.tensors, shard.bytes)).collect();
    assert_eq!(found, [(1, 224), (2, 96), (1, 32), (1, 96), (1, 128)]);
    assert_eq!(shards[1].path, Path::new("a.b-00002-of-00005.gguf"));
}

#[test]
fn a_shard_that_cannot_be_placed_takes_the_others_with_it() {
    let (folder, tensors) = (folder(), ["a", "b", "c"].map(|name| info(name, DataType::I8, &[1])).to_vec());
    let (path, split) = (folder.path().join("split"), Split::Counts(vec![1; 3]));
    let mut writer = Writer::create_split(&path, &Metadata::default(), tensors, &split).unwrap();
    writer.write(&[1, 2, 3]).unwrap();
    fs::create_dir(shard(folder.path(), 1)).unwrap();
    assert_fails(writer.finish(), "split-00001-of-00003.gguf");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
