//! The examples and the pages under `docs` agree with the code.

use std::path::{Path, PathBuf};
use std::{env, fs};

use nodeyard_cluster_file::{reference, schema};

use crate::{accepted, refused};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[test]
fn every_example_is_valid() {
    let examples: Vec<_> =
        fs::read_dir(in_repository("examples")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for path in examples {
        println!("{}", path.display());
        accepted(fs::read(path).unwrap());
    }
}

#[test]
fn the_generated_pages_are_up_to_date() {
    for (name, generated) in
        [("cluster-file.md", reference()), ("cluster.schema.json", format!("{:#}\n", schema()))]
    {
        let path = in_repository("docs/reference").join(name);
        if env::var("NODEYARD_REGENERATE").is_ok_and(|value| value == "1") {
            fs::write(&path, &generated).unwrap();
        }
        let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == generated);
        assert!(
            is_current,
            "{name} is out of date: run NODEYARD_REGENERATE=1 cargo test -p nodeyard-cluster-file"
        );
    }
}

#[test]
fn the_guide_shows_a_valid_file_and_real_messages() {
    let guide = fs::read_to_string(in_repository("docs/cluster-file.md")).unwrap();
    let block = |language: &str| {
        guide.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
    };
    accepted(block("yaml"));
    let mistaken = block("yaml").replacen("count: 3", "count: 2", 1).replace("count: 3", "cuont: 3");
    assert_eq!(refused(mistaken).to_string(), block("text"));
}
