use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::{EXE, Project, Run};
use crate::support::*;

on_local_engines!(every_form_of_an_image_file_runs_under_one_digest, an_imported_image_runs_by_name);

fn every_form_of_an_image_file_runs_under_one_digest(engine: &str) {
    let (project, image) = (Project::new(engine), Layered::new());
    for (name, bytes) in
        [("saved.tar.gz", gzip(&image.as_docker_saves_it())), ("oci.tar", image.as_oci_layout())]
    {
        project.write(name, bytes);
        let run = project.run(probe(&project, name, Layered::CHECK));
        run.assert_verdict("probe", "complete");
        assert_eq!(pinned_image(&run), image.digest(), "{name}");
    }
    // The same path, now with other content.
    project.write("oci.tar", small_rootfs());
    project.run(probe(&project, "oci.tar", "[ ! -e /etc/motd ]")).assert_verdict("probe", "complete");
}

fn an_imported_image_runs_by_name(engine: &str) {
    let (project, image) = (Project::new(engine), Layered::new());
    project.write("saved.tar", image.as_docker_saves_it());
    let said =
        succeeds(project.veridiff().args(["image", "import", "saved.tar", "--name", "veridiff/python"]));
    assert_eq!(said.trim(), format!("veridiff/python {}", image.digest()));
    fs::remove_file(project.path("saved.tar")).unwrap();
    fs::remove_dir_all(project.path("cache/entries")).unwrap();
    project
        .run(probe(&project, "veridiff/python:latest", Layered::CHECK))
        .assert_verdict("probe", "complete");
}

#[test]
fn an_ordinary_user_unpacks_and_runs_an_image() {
    let project = Project::new("embedded");
    project.write("saved.tar", Layered::new().as_docker_saves_it());
    let (usual, folder) = project.run_command(probe(&project, "saved.tar", Layered::CHECK));
    // The build folder may be closed to other users. `cp` holds no descriptor that a sibling test could inherit.
    succeeds(Command::new("cp").arg(EXE).arg(project.path("veridiff")));
    let mut command = Command::new(project.path("veridiff"));
    command.args(usual.get_args()).current_dir(project.path(""));
    command.env("VERIDIFF_CACHE", project.path("cache")).env("HOME", project.path(""));
    if fs::metadata(project.path("")).unwrap().uid() == 0 {
        succeeds(Command::new("chown").args(["-R", "65534"]).arg(project.path("")));
        command.uid(65534).gid(65534);
    }
    Run::new(command.output().unwrap(), folder).assert_verdict("probe", "complete");
}

#[test]
fn an_image_is_listed_exported_and_removed() {
    let (project, image) = (Project::new("embedded"), Layered::new());
    let image_command = |arguments: &[&str]| succeeds(project.veridiff().arg("image").args(arguments));
    project.write("saved.tar", image.as_docker_saves_it());
    image_command(&["import", "saved.tar"]);
    let listed = image_command(&["list"]);
    assert!(listed.contains("layered:1") && listed.contains(&image.digest()[7..19]), "{listed}");
    assert!(listed.contains("veridiff/rust"), "{listed}");

    image_command(&["export", "layered:1", "--output", "out/again.tar"]);
    image_command(&["remove", "layered:1"]);
    assert!(!image_command(&["list"]).contains("layered"));
    assert_eq!(image_command(&["import", "out/again.tar"]).trim(), format!("layered:1 {}", image.digest()));
}

#[test]
fn a_bad_image_file_is_refused_with_its_cause() {
    let image = Layered::new();
    let saved = image.as_docker_saves_it();
    let swapped =
        Layered { layers: [image.layers[0].clone(), tar_of([("other", "")])], config: image.config.clone() };
    let small = gzip(&tar_of([("bin/sh", "x".repeat(9000))]));
    let cases = [
        (b"just some text".to_vec(), "not a tar archive"),
        (Vec::new(), "not a tar archive"),
        (saved[..saved.len() / 2].to_vec(), "cut short"),
        (small[..small.len() / 2].to_vec(), "cannot be decompressed"),
        (swapped.as_docker_saves_it(), "does not match its checksum"),
        (tar_of([("src/main.c", "")]), "neither an image's manifest nor a root filesystem"),
        (tar_of([("manifest.json", r#"[{"Config":"../../etc/passwd"}]"#)]), "it lacks ../../etc/passwd"),
    ];
    for (bytes, cause) in cases {
        let project = Project::new("embedded");
        project.write("bad.tar", bytes);
        is_refused(project.veridiff().args(["image", "import", "bad.tar"]), cause);
    }
}

#[test]
fn a_recipe_that_was_not_built_is_never_pulled() {
    let project = Project::new("embedded");
    let no_daemon = format!("unix://{}", project.path("no-daemon").display());
    let run = project.run_with(probe(&project, "veridiff/node", "true"), |command| {
        command.env("DOCKER_HOST", &no_daemon);
    });
    run.assert_verdict("probe", "error");
    assert!(run.result("probe")["reason"].as_str().unwrap().contains("veridiff image build node"));
    is_refused(project.veridiff().env("DOCKER_HOST", &no_daemon).args(["image", "build"]), "needs Docker");
}

#[test]
#[ignore = "needs Docker"]
fn the_embedded_engine_borrows_dockers_image_under_its_id() {
    let project = Project::new("embedded");
    let run = project.run(probe(&project, "test/busybox:1", "[ -e /bin/busybox ]"));
    run.assert_verdict("probe", "complete");
    let id =
        succeeds(Command::new("docker").args(["image", "inspect", "--format", "{{.Id}}", "test/busybox:1"]));
    assert_eq!(pinned_image(&run), id.trim());
}
