//! Each of these exits 2 before anything runs.

use std::io::Read;

use serde_json::{Value, json};

use crate::common::Project;
use crate::support::*;

const GOOD: &[u8] = include_bytes!("format-1.tar");

#[track_caller]
fn assert_refused(project: &Project, bytes: &[u8], cause: &str) {
    project.write("bad.tar", bytes);
    is_refused(project.veridiff().args(["run", "bad.tar", "--engine", "embedded", "--out", "run"]), cause);
    assert!(!project.path("run").exists());
}

fn members() -> Vec<(String, Vec<u8>)> {
    let mut archive = tar::Archive::new(GOOD);
    let members = archive.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut content = Vec::new();
        entry.read_to_end(&mut content).unwrap();
        (text(&entry.path_bytes()), content)
    });
    members.collect()
}

/// With every checksum right, as someone who meant harm would make it.
fn forged(change: impl FnOnce(&mut Value, &mut dyn FnMut(Value) -> String)) -> Vec<u8> {
    let mut members = members();
    let mut index: Value = serde_json::from_slice(&members[0].1).unwrap();
    change(&mut index, &mut |listing| {
        let bytes = listing.to_string().into_bytes();
        members.push((format!("objects/{}", sum(&bytes)), bytes.clone()));
        sum(&bytes)
    });
    members[0].1 = index.to_string().into();
    members[1].1 = format!("{}  bundle.json\n", sum(&members[0].1)).into();
    tar_of(members)
}

#[test]
fn a_bundle_cut_anywhere() {
    let project = Project::new("embedded");
    for length in [100, 512, 1500, GOOD.len() / 1024 * 512, GOOD.len() - 1024, GOOD.len() - 1] {
        assert_refused(&project, &GOOD[..length], "cut short");
    }
}

#[test]
fn a_bundle_with_any_byte_changed() {
    let (project, mut random) = (Project::new("embedded"), fastrand::Rng::with_seed(5));
    project.write("bad.tar", GOOD);
    succeeds(project.veridiff().args(["run", "bad.tar", "--dry-run"]));
    for place in (0..40).map(|_| random.usize(..GOOD.len())).chain([0, 600, GOOD.len() - 1]) {
        let mut bytes = GOOD.to_vec();
        bytes[place] ^= 0x10;
        assert_refused(&project, &bytes, "altered or damaged");
    }
    assert_refused(&project, &[GOOD, b"more"].concat(), "more follows its end");
}

#[test]
fn a_bundle_with_a_member_added_or_missing() {
    let project = Project::new("embedded");
    let outside = project.path("escaped").display().to_string();
    for name in ["../../../../../../../escaped", "objects/../../../../../../../escaped", &outside] {
        assert_refused(
            &project,
            &tar_of(members().into_iter().chain([(name.into(), b"x".into())])),
            "escaped",
        );
        assert!(!project.path("escaped").exists());
    }
    assert_refused(&project, &tar_of(members().split_last().unwrap().1.to_vec()), "it lacks the object");
    assert_refused(&project, &small_rootfs(), "is not as `veridiff bundle` writes one");
}

#[test]
fn a_forged_bundle_that_reaches_for_the_host() {
    let project = Project::new("embedded");
    project.write("same.tar", forged(|_, _| {}));
    succeeds(project.veridiff().args(["run", "same.tar", "--dry-run"]));

    let outside = project.write("outside/private", "mine").with_file_name("");
    let changes = [
        ("hidden", json!(outside)),
        ("hidden", json!("../../../../../outside")),
        ("mounts", json!([{ "host": outside, "path": "/data" }])),
        ("inject", json!([{ "host": "bundle.json", "name": "../../planted" }])),
        ("workdir", json!("/../../planted")),
        ("image", json!({ "tarball": outside })),
        ("prebuilt", Value::Null),
    ];
    for (key, value) in changes {
        assert_refused(&project, &forged(|index, _| index["plan"]["tasks"][0][key] = value), "altered");
    }

    let link = json!({ "type": "link", "path": "way", "target": outside });
    let listings = [
        json!([{ "type": "folder", "path": "../planted", "mode": 0 }]),
        json!([link, { "type": "folder", "path": "way/planted", "mode": 0 }]),
        json!([link]),
    ];
    for listing in listings {
        let bytes = forged(|index, add| {
            let folder = add(listing);
            index["plan"]["tasks"][0]["hidden"] = json!(format!("{folder}/way"));
            index["folders"].as_array_mut().unwrap().push(json!(folder));
        });
        assert_refused(&project, &bytes, "altered");
        assert!(!outside.join("planted").exists());
    }
}

#[test]
fn a_bundle_from_a_newer_veridiff() {
    assert_refused(
        &Project::new("embedded"),
        &forged(|index, _| index["format"] = json!(7)),
        "bundle format 7",
    );
}
