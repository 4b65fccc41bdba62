use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Output};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{Project, Run};

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn sum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}\n{}", text(&stdout), text(&stderr));
    text(&stdout)
}

/// Its warnings.
#[track_caller]
pub fn warns(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    text(&output.stderr)
}

#[track_caller]
pub fn is_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}: {}", text(&output.stderr));
    assert!(text(&output.stderr).contains(cause), "expected `{cause}` in: {}", text(&output.stderr));
}

/// Runs a manifest or bundle that is in the project already.
pub fn run_file(project: &Project, file: &str, engine: &str, more: &[&str]) -> Run {
    let folder = project.path(format!("run-{}", uuid::Uuid::new_v4()));
    let mut command = project.veridiff();
    command.args(["run", file, "--engine", engine, "--out"]).arg(&folder).args(more);
    Run::new(command.output().unwrap(), folder)
}

pub fn read_json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Names are written raw, so that they can be ones that a careful writer refuses.
pub fn tar_of<N: AsRef<str>, C: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, C)>) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let (name, content) = (name.as_ref().as_bytes(), content.as_ref());
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_entry_type(tar::EntryType::Regular);
        header.set_mode(if content.starts_with(b"\x7fELF") { 0o755 } else { 0o644 });
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(946_684_800);
        header.set_cksum();
        tar.append(&header, content).unwrap();
    }
    tar.into_inner().unwrap()
}

/// Two tars as one, without the blocks that end the first.
pub fn joined(first: Vec<u8>, second: Vec<u8>) -> Vec<u8> {
    [&first[..first.len() - 1024], &second].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A root filesystem of this machine's shell, a few tools and their libraries.
pub fn small_rootfs() -> Vec<u8> {
    let tools =
        ["sh", "cat", "chmod", "cp", "env", "mkdir", "rm", "sleep", "tr"].map(|tool| format!("/bin/{tool}"));
    let linked = succeeds(Command::new("ldd").args(&tools));
    let paths: BTreeSet<_> =
        linked.split([' ', '\t', '\n', ':']).filter(|word| word.starts_with('/')).collect();
    tar_of(paths.into_iter().map(|path| (&path[1..], std::fs::read(path).unwrap())))
}

/// Two layers. The upper one deletes `/etc/gone` and replaces `/etc/motd`.
pub struct Layered {
    pub layers: [Vec<u8>; 2],
    pub config: Vec<u8>,
}

impl Layered {
    pub const CHECK: &str = r#"[ "$(cat /etc/motd) $FROM_IMAGE" = "new yes" ] && [ ! -e /etc/gone ]"#;

    pub fn new() -> Self {
        let lower = joined(small_rootfs(), tar_of([("etc/motd", "old"), ("etc/gone", "")]));
        let layers = [lower, tar_of([("etc/.wh.gone", ""), ("etc/motd", "new")])];
        let config = json!({
            "architecture": oci_client::config::Architecture::default().to_string(),
            "os": "linux",
            "config": { "Env": ["PATH=/bin", "FROM_IMAGE=yes"], "WorkingDir": "/app" },
            "rootfs": { "type": "layers", "diff_ids": layers.each_ref().map(|it| format!("sha256:{}", sum(it))) },
        });
        Self { layers, config: config.to_string().into() }
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", sum(&self.config))
    }

    pub fn as_docker_saves_it(&self) -> Vec<u8> {
        let config = format!("{}.json", sum(&self.config));
        let manifest = json!([{ "Config": config, "RepoTags": ["layered:1"], "Layers": ["a/layer.tar", "b/layer.tar"] }]);
        tar_of([
            ("b/layer.tar", self.layers[1].clone()),
            ("a/layer.tar", self.layers[0].clone()),
            (&config, self.config.clone()),
            ("manifest.json", manifest.to_string().into()),
        ])
    }

    /// With a nested index, a plain layer and a zstd layer.
    pub fn as_oci_layout(&self) -> Vec<u8> {
        let mut files = vec![("oci-layout".to_owned(), br#"{"imageLayoutVersion":"1.0.0"}"#.to_vec())];
        let mut blob = |kind: &str, bytes: Vec<u8>| {
            let kind = format!("application/vnd.oci.image.{kind}");
            let described = json!({ "mediaType": kind, "digest": format!("sha256:{}", sum(&bytes)), "size": bytes.len() });
            files.push((format!("./blobs/sha256/{}", sum(&bytes)), bytes));
            described
        };
        let upper = ruzstd::encoding::compress_to_vec(
            &self.layers[1][..],
            ruzstd::encoding::CompressionLevel::Fastest,
        );
        let layers = [blob("layer.v1.tar", self.layers[0].clone()), blob("layer.v1.tar+zstd", upper)];
        let manifest = json!({ "schemaVersion": 2, "config": blob("config.v1+json", self.config.clone()), "layers": layers });
        let mut ours = blob("manifest.v1+json", manifest.to_string().into());
        let mut foreign = blob("manifest.v1+json", b"not for this machine".into());
        ours["platform"] =
            json!({ "os": "linux", "architecture": oci_client::config::Architecture::default() });
        foreign["platform"] = json!({ "os": "linux", "architecture": "s390x" });
        let nested = blob(
            "index.v1+json",
            json!({ "schemaVersion": 2, "manifests": [foreign, ours] }).to_string().into(),
        );
        files.push((
            "index.json".into(),
            json!({ "schemaVersion": 2, "manifests": [nested] }).to_string().into(),
        ));
        tar_of(files)
    }
}

/// A task that is complete only if `check` holds in `image`.
pub fn probe(project: &Project, image: &str, check: &str) -> Value {
    project.write("repo/README", "hello\n");
    json!({
        "agents": { "probe": { "run": format!("{check} && echo yes > seen") } },
        "tasks": [{ "id": "probe", "repo": "repo", "image": image, "prompt": "Look.", "checks": [{ "file": "seen" }] }],
    })
}

pub fn pinned_image(run: &Run) -> Value {
    read_json(run.folder.join("run.json"))["pins"]["tasks"]["probe"]["image"].clone()
}
