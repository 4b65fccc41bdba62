//! Images share their layers, and a run keeps within the cache's size.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::Project;
use crate::support::*;

const MEGABYTE: usize = 1 << 20;

fn write_image(project: &Project, name: &str, layers: &[&Vec<u8>]) {
    let sums: Vec<_> = layers.iter().map(|layer| sum(layer)).collect();
    let diff_ids: Vec<_> = sums.iter().map(|sum| format!("sha256:{sum}")).collect();
    let config = json!({ "config": { "Env": ["PATH=/bin"] }, "rootfs": { "diff_ids": diff_ids } });
    let manifest = json!([{ "Config": "config.json", "Layers": sums }]);
    let described = [("config.json", config), ("manifest.json", manifest)];
    let described = described.map(|(name, value)| (name, value.to_string().into_bytes()));
    let layers = sums.iter().map(String::as_str).zip(layers.iter().map(|layer| (*layer).clone()));
    project.write(name, tar_of(described.into_iter().chain(layers)));
}

/// Each agent spoils the shared layer, and each check sees its own image, whole.
fn manifest(project: &Project, images: &[usize]) -> Value {
    project.write("repo/README", "hello\n");
    let task = |(at, image): (usize, &usize)| {
        let run = format!(
            r#"[ "$(cat /etc/motd /etc/shared)" = {image}shared ] && [ ! -e /etc/gone ] && [ -e seen ]"#
        );
        json!({ "id": format!("t{at}"), "image": format!("{image}.tar"), "checks": [{ "run": run }] })
    };
    json!({
        "agents": { "spoiler": { "run": "echo spoilt >> /etc/shared && rm /etc/motd && echo yes > seen" } },
        "defaults": { "repo": "repo", "prompt": "Look." },
        "tasks": images.iter().enumerate().map(task).collect::<Vec<_>>(),
    })
}

fn write_images(project: &Project, shared_megabytes: usize, own_megabytes: usize) {
    let files = [
        ("etc/shared", b"shared".into()),
        ("etc/gone", vec![]),
        ("big", vec![1; shared_megabytes * MEGABYTE]),
    ];
    let base = joined(small_rootfs(), tar_of(files));
    for image in 0..5 {
        let own = vec![2; own_megabytes * MEGABYTE];
        let top =
            tar_of([("etc/motd", image.to_string().into_bytes()), ("etc/.wh.gone", vec![]), ("own", own)]);
        write_image(project, &format!("{image}.tar"), &[&base, &top]);
    }
}

fn megabytes_of_images(project: &Project) -> usize {
    let said = succeeds(
        Command::new("sh").args(["-c", "du -cm cache/entries/image*"]).current_dir(project.path("")),
    );
    said.lines().last().unwrap().split('\t').next().unwrap().parse().unwrap()
}

#[test]
fn five_images_on_one_layer_take_its_room_once() {
    let project = Project::new("embedded");
    write_images(&project, 10, 0);
    let run = project.run(manifest(&project, &[0, 1, 2, 3, 4]));
    assert_eq!((run.code, run.results.len()), (Some(0), 5), "{}{}", run.stdout, run.stderr);
    // Once packed and once as files, with a shell and its libraries.
    let taken = megabytes_of_images(&project);
    assert!((20..35).contains(&taken), "{taken} MB");
}

#[test]
fn room_is_made_before_an_image_is_unpacked() {
    let project = Project::new("embedded");
    write_images(&project, 1, 5);

    let run = project.run_with(manifest(&project, &[0, 1, 2, 3, 4]), |command| {
        command.args(["--jobs", "1"]).env("VERIDIFF_CACHE_SIZE", "40MiB");
    });
    assert_eq!((run.code, run.results.len()), (Some(0), 5), "{}{}", run.stdout, run.stderr);
    let log = std::fs::read_to_string(run.folder.join("debug.log")).unwrap();
    let counted = log.lines().filter_map(|line| line.split_once("counted the cache bytes="));
    let sizes: Vec<u64> = counted.map(|(_, rest)| rest.split(' ').next().unwrap().parse().unwrap()).collect();
    assert!(sizes.iter().max().is_some_and(|most| (30 << 20..=40 << 20).contains(most)), "{sizes:?}");
}

#[test]
fn a_run_evicts_what_no_task_holds_and_fetches_it_again() {
    for (size, jobs, most) in [("40MiB", "1", 40), ("1k", "3", 1)] {
        let project = Project::new("embedded");
        write_images(&project, 1, 5);
        let run = project.run_with(manifest(&project, &[0, 1, 2, 3, 4, 0, 0, 1]), |command| {
            command.args(["--jobs", jobs]).env("VERIDIFF_CACHE_SIZE", size);
        });
        assert_eq!((run.code, run.results.len()), (Some(0), 8), "{}{}", run.stdout, run.stderr);
        let taken = megabytes_of_images(&project);
        assert!(taken <= most, "{taken} MB of {size}");
        if jobs == "1" {
            // The base, five tops, and again the two that had made room.
            let log = std::fs::read_to_string(run.folder.join("debug.log")).unwrap();
            let builds = log.lines().filter(|line| line.contains("building") && line.contains("image-files"));
            assert_eq!(builds.count(), 8, "{log}");
        }
    }
    let project = Project::new("embedded");
    is_refused(
        project.veridiff().arg("clean").env("VERIDIFF_CACHE_SIZE", "plenty"),
        "`plenty`, which is no size",
    );
}
