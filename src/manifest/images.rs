//! `image`: a name, a file, or a Dockerfile or a dev container to build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ImageSource;
use super::field::{Field, Read};
use super::keys::Shape::{AnyOf, MapOf, Table, Text};
use super::keys::{Key, Shape, key};
use super::paths::{Base, read_text};
use super::yaml::Mistake;

const ARCHIVES: &[&str] = &[".tar", ".tar.gz", ".tgz", ".tar.zst"];
/// What a folder is searched for.
const RECIPES: [&str; 4] =
    ["devcontainer.json", "Dockerfile", "Containerfile", ".devcontainer/devcontainer.json"];
/// The settings of a dev container that change what it can run, and that are not applied.
const UNAPPLIED: &str =
    "features onCreateCommand updateContentCommand postCreateCommand postStartCommand containerEnv remoteEnv";

/// A variable of the host, with the value for where it is unset.
static WITH_DEFAULT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{localEnv:\w+:([^}]*)\}").expect("the pattern is valid"));

const KEYS: &[Key] = &[
    key("dockerfile", Text, "A Dockerfile or a devcontainer.json. It is built once for its inputs."),
    key("context", Text, "The folder that it copies from. Default: its own."),
    key("target", Text, "The stage to build. Default: the last."),
    key("args", MapOf(&Text), "Values for its ARGs."),
];
pub const SHAPE: Shape = AnyOf(&[Text, Table(KEYS)]);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Build {
    pub dockerfile: PathBuf,
    pub context: PathBuf,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
}

pub(super) fn read(field: Field, base: Base) -> Read<ImageSource> {
    read_noting(field, base, &mut Vec::new())
}

/// The settings of a dev container that are not applied go to `unapplied`.
pub(super) fn read_noting(field: Field, base: Base, unapplied: &mut Vec<String>) -> Read<ImageSource> {
    if field.is_map() {
        let table = field.table(KEYS)?;
        let mut source = recipe(
            table.required("dockerfile", "name a Dockerfile or a devcontainer.json")?,
            base,
            unapplied,
        )?;
        if let ImageSource::Built(build) = &mut source {
            build.context = table.optional("context", |it| base.folder(it))?.unwrap_or(build.context.clone());
            build.target = table.optional("target", Field::word)?.or(build.target.take());
            for entry in table.optional("args", Field::entries)?.into_iter().flatten() {
                build.args.insert(entry.key.into(), entry.raw()?.into());
            }
        }
        return Ok(source);
    }
    let name = field.word()?;
    if name == "host" && !crate::os::IS_LINUX {
        Err(field.wrong("is `host`, but this machine's programs are not for Linux").help("name an image"))
    } else if name == "host" {
        Ok(ImageSource::Host)
    } else if RECIPES.iter().any(|recipe| name.ends_with(recipe)) {
        recipe(field, base, unapplied)
    } else if name.starts_with(['.', '/', '~']) || ARCHIVES.iter().any(|end| name.ends_with(end)) {
        base.path(field).map(ImageSource::Tarball)
    } else if is_name(&name) {
        Ok(ImageSource::Named(name))
    } else {
        Err(field.expected("`host`, an image's name, or the path of a tarball"))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter))
}

fn recipe(field: Field, base: Base, unapplied: &mut Vec<String>) -> Read<ImageSource> {
    let path = base.path(field)?;
    let mut files = RECIPES.iter().map(|name| path.join(name)).chain([path.clone()]);
    let Some(file) = files.find(|file| file.is_file()) else {
        return Err(field.wrong("names a folder with no Dockerfile or devcontainer.json"));
    };
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return dev_container(field, &file, unapplied);
    }
    let context = file.parent().unwrap_or(&file).into();
    Ok(ImageSource::Built(Build { dockerfile: file, context, target: None, args: BTreeMap::new() }.into()))
}

fn dev_container(field: Field, file: &Path, unapplied: &mut Vec<String>) -> Read<ImageSource> {
    let wrong = |what: String| field.wrong(format!("names {}, {what}", file.display()));
    let text = read_text(file, 1).map_err(|problem| Mistake { place: field.node.place, problem })?;
    let all: Value = json5::from_str(&text).map_err(|error| wrong(format!("which is not JSON: {error}")))?;
    let is_set = |name: &&str| !["null", "{}", "[]", "\"\""].contains(&all[name].to_string().as_str());
    unapplied.extend(UNAPPLIED.split_whitespace().filter(is_set).map(String::from));

    // Older files have these at the top.
    let setting = |name: &str, old: &str| all["build"][name].as_str().or(all[old].as_str());
    let Some(dockerfile) = setting("dockerfile", "dockerFile").or(all["build"]["dockerFile"].as_str()) else {
        return match all["image"].as_str() {
            Some(name) if is_name(name) => Ok(ImageSource::Named(name.into())),
            _ if is_set(&"dockerComposeFile") => Err(wrong("which uses Docker Compose".into())
                .help("name its main service's Dockerfile, and put the others under `services`")),
            _ => Err(wrong("which has no plain `image` and no `build.dockerfile`".into())),
        };
    };
    let mut args = BTreeMap::new();
    for (name, value) in all["build"]["args"].as_object().into_iter().flatten() {
        let value = value.as_str().map_or(value.to_string(), String::from);
        match WITH_DEFAULT.replace_all(&value, "$1").into_owned() {
            // It stands for a variable of the host, which a manifest passes by name only.
            value if value.contains("${") => unapplied.push(format!("build.args.{name}")),
            value => _ = args.insert(name.clone(), value),
        }
    }
    let folder = file.parent().unwrap_or(file);
    let workspace = folder.ancestors().find(|it| it.ends_with(".devcontainer")).and_then(Path::parent);
    let workspace = workspace.unwrap_or(folder).to_string_lossy();
    let beside =
        |path: &str| Base(folder).existing(field, &path.replace("${localWorkspaceFolder}", &workspace));
    let (dockerfile, context) = (beside(dockerfile)?, beside(setting("context", "context").unwrap_or("."))?);
    let target = all["build"]["target"].as_str().map(String::from);
    Ok(ImageSource::Built(Build { dockerfile, context, target, args }.into()))
}
