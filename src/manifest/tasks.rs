//! One task, with `defaults` applied.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::field::{Field, Read, Table};
use super::paths::{self, Base};
use super::yaml::Mistake;
use super::{
    Budget, CheckKind, Command, ImageSource, Injected, Limits, Model, Mount, Network, Repo, Task, checks,
    deliver, did_you_mean, env, images, keys, platform, services,
};

const WORKDIR: &str = "/workspace";
const AGENT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SETUP_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROMPT_MEGABYTES: u64 = 4;

pub fn read(table: Table, id: String, base: Base, models: &[Model]) -> Read<Task> {
    let mut image_unapplied = Vec::new();
    let image = table.optional("image", |field| images::read_noting(field, base, &mut image_unapplied))?;
    let image = image.unwrap_or_default();
    let workdir = table.optional("workdir", |field| workdir(field, &image))?.unwrap_or(WORKDIR.into());
    let globs = |key| table.list(key, |field| paths::pattern(field, &workdir));
    let repo = table.required("repo", "name a git repository or a folder; there is no fallback to \".\"")?;
    if let (Some(again), None) = (table.own().get("setup_again"), table.get("setup")) {
        return Err(again.wrong("has no `setup` to repeat"));
    }
    if let (Some(inputs), None) = (table.own().get("setup_inputs"), table.get("setup")) {
        return Err(inputs.wrong("has no `setup` to share"));
    }
    let task = Task {
        id,
        repo: repository(repo, base, &image)?,
        rev: table.optional("rev", git_name)?,
        prompt: prompt(table, base)?,
        prompt_style: table.or_default("prompt_style", |field| field.choice(keys::STYLES))?,
        platform: table.optional("platform", |field| platform::read(field, &image))?,
        setup: table.optional("setup", Field::command)?,
        setup_timeout: table.optional("setup_timeout", Field::duration)?.unwrap_or(SETUP_TIMEOUT),
        setup_again: globs("setup_again")?,
        setup_inputs: globs("setup_inputs")?,
        hidden: table.optional("hidden", |field| base.path(field))?,
        reference: table.optional("reference", |field| base.path(field))?,
        checks: checks::read_all(table, base, &workdir, models)?,
        network: table.or_default("network", network)?,
        env: env::read(table, "env")?,
        setup_env: env::read(table, "setup_env")?,
        tools: tools(table, &image)?,
        services: table.or_default("services", |field| services::read_all(field, base))?,
        user: table.optional("user", services::user)?,
        mounts: table.or_default("mounts", |field| mounts(field, base, &workdir))?,
        inject: table.or_default("inject", |field| inject(field, base))?,
        protect: globs("protect")?,
        ignore: globs("ignore")?,
        lfs_skip: globs("lfs_skip")?,
        timeout: table.optional("timeout", Field::duration)?.unwrap_or(AGENT_TIMEOUT),
        limits: table.or_default("limits", limits)?,
        budget: table.or_default("budget", budget)?,
        retries: table.or_default("retries", |field| field.count_in(0..=100))?,
        accept_test_changes: table.or_default("test_changes", |field| field.choice(keys::TEST_CHANGES))?,
        hold_untested: table.or_default("untested", |field| field.choice(keys::UNTESTED))?,
        accept_cut_off: table.or_default("accept_cut_off", Field::flag)?,
        state: table.or_default("state", |field| field.choice(keys::STATES))?,
        deliver: table.or_default("deliver", |field| deliver::read(field, base))?,
        start_in: table.optional("start_in", |field| start_in(field, &workdir))?.flatten(),
        image,
        image_unapplied,
        workdir,
        prebuilt: None,
        taskless: false,
        patched_setup: None,
    };
    Ok(with_commands_in_start_folder(task))
}

/// `None` is the top of the clone.
fn start_in(field: Field, workdir: &str) -> Read<Option<String>> {
    let typed = field.word()?;
    let path = Path::new(&typed).strip_prefix(workdir).unwrap_or(Path::new(&typed));
    let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if !path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(field.expected("a folder of the repository, relative to its top"));
    }
    Ok(Some(path.display().to_string()).filter(|path| !path.is_empty()))
}

/// Written as a `cd`, the folder is seen by every rule that reads a command.
fn with_commands_in_start_folder(mut task: Task) -> Task {
    if task.start_in.is_none() {
        return task;
    }
    let cd = format!("cd {}", shlex::try_quote(&task.start_folder()).unwrap_or_default());
    let checks = task.checks.iter_mut().filter_map(|check| match &mut check.kind {
        CheckKind::Run { command, .. } => Some(command),
        _ => None,
    });
    for command in checks.chain(&mut task.setup) {
        *command = Command::Shell(match &*command {
            Command::Shell(script) if script.contains([';', '&', '|', '\n', '#']) => {
                format!("{cd} && {{\n{}\n}}", script.trim_end())
            }
            Command::Shell(script) => format!("{cd} && {script}"),
            Command::Arguments(words) => {
                format!("{cd} && {}", shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
            }
        });
    }
    task
}

fn repository(field: Field, base: Base, image: &ImageSource) -> Read<Repo> {
    match field.word()? {
        word if word == "image" && *image == ImageSource::Host => Err(field
            .wrong("is `image`, but the task has no image")
            .help("set `image`, or write ./image for a folder of that name")),
        word if word == "image" => Ok(Repo::Image),
        url if paths::is_git_url(&url) && !base.join(&url).exists() => {
            field.refuse_password(&url).map(|()| Repo::Url(url))
        }
        _ => base.folder(field).map(Repo::Path),
    }
}

/// A task that has an image of its own does without the default's.
fn tools(table: Table, image: &ImageSource) -> Read<Vec<String>> {
    let name = |item: Field| match item.word()? {
        name if name.contains(['/', ',', ' ', '@', '=']) || name.starts_with(['-', '.']) => {
            Err(item.expected("a program's name").help(
                "write a list such as [cargo, node]; this machine's PATH decides the place and the version",
            ))
        }
        name => Ok(name),
    };
    match table.own().get("tools") {
        _ if *image == ImageSource::Host => table.list("tools", name),
        Some(own) if own.items().next().is_some() => {
            Err(own.wrong("works with `image: host` only").help("install them in the image, or in `setup`"))
        }
        _ => Ok(Vec::new()),
    }
}

/// A revision or branch, which git must not take for an option.
pub fn git_name(field: Field) -> Read<String> {
    let name = field.word()?;
    if name.starts_with('-') { Err(field.expected("the name of a commit, branch or tag")) } else { Ok(name) }
}

fn prompt(table: Table, base: Base) -> Read<String> {
    // A task's own prompt, in either form, replaces the default's.
    let has_own = ["prompt", "prompt_file"].iter().any(|key| table.own().get(key).is_some());
    let table = if has_own { table.own() } else { table };
    let Some(file) = table.get("prompt_file") else {
        return table.required("prompt", "say what the agent is to do, in `prompt` or `prompt_file`")?.text();
    };
    if table.get("prompt").is_some() {
        return Err(file.wrong("cannot stand beside `prompt`").help("keep one of them"));
    }
    let text = paths::read_text(&base.file(file)?, PROMPT_MEGABYTES)
        .map_err(|problem| Mistake { place: file.node.place, problem })?;
    if text.trim().is_empty() { Err(file.wrong("names an empty file")) } else { Ok(text) }
}

fn workdir(field: Field, image: &ImageSource) -> Read<String> {
    let path = paths::mount_point(field, &field.word()?)?;
    if *image == ImageSource::Host && paths::is_in_system_folder(&path) {
        return Err(field
            .wrong(format!("cannot use {path}: `image: host` shows that folder read-only"))
            .help("choose a path of its own, such as /app"));
    }
    Ok(path)
}

fn network(field: Field) -> Read<Network> {
    if let Ok(open) = field.flag() {
        return Ok(if open { Network::Open } else { Network::None });
    }
    match field.raw().ok().map(|word| word.trim().to_lowercase()).as_deref() {
        Some("none") => return Ok(Network::None),
        Some("open") => return Ok(Network::Open),
        Some(word) if !word.contains(['.', ':']) => {
            let mut mistake = field.expected("`none`, `open`, or a list of hosts");
            mistake.problem.help = did_you_mean(word, ["none", "open"]);
            return Err(mistake);
        }
        _ => {}
    }
    let hosts = field.each(|item| {
        let host = item.word()?.to_lowercase();
        if host.chars().all(|letter| letter.is_alphanumeric() || ".-_:*[]".contains(letter)) {
            Ok(host)
        } else {
            Err(item.expected("a host such as example.org, *.example.org or example.org:8443"))
        }
    })?;
    Ok(if hosts.is_empty() { Network::None } else { Network::Hosts(hosts) })
}

fn mounts(field: Field, base: Base, workdir: &str) -> Read<Vec<Mount>> {
    let mut taken = vec![workdir.to_owned()];
    field.each(|item| {
        let typed = item.word()?;
        if typed.ends_with(":rw") {
            return Err(item.wrong("are always read-only").help("remove `:rw`"));
        }
        let Some((host, path)) =
            typed.trim_end_matches(":ro").rsplit_once(':').filter(|(h, _)| !h.is_empty())
        else {
            return Err(item.expected("HOST:PATH"));
        };
        let path = paths::mount_point(item, path)?;
        if let Some(other) = taken.iter().find(|other| overlap(other, &path)) {
            return Err(item
                .wrong(format!("cannot use {path}, which overlaps {other}"))
                .help("mount each folder outside the workdir and the other mounts"));
        }
        taken.push(path.clone());
        Ok(Mount { host: base.existing(item, host)?, path })
    })
}

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// A path, a list of paths, or a map from names to paths.
fn inject(field: Field, base: Base) -> Read<Vec<Injected>> {
    let sources: Vec<(Option<&str>, Field)> = if field.is_map() {
        field.entries()?.map(|entry| (Some(entry.key), entry)).collect()
    } else {
        field.items().map(|item| (None, item)).collect()
    };
    let mut files: Vec<Injected> = Vec::new();
    for (name, source) in sources {
        let host = base.path(source)?;
        let own_name = Path::new(source.raw()?.trim()).file_name().or(host.file_name());
        let name = name.or(own_name.and_then(|name| name.to_str())).unwrap_or_default();
        let name = name.trim_start_matches("./").to_owned();
        if name.is_empty() || !Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(source.wrong("must name a place inside the injected workspace"));
        }
        if files.iter().any(|file| overlap(&file.name, &name)) {
            return Err(source.wrong(format!("gives `{name}` twice")).help("write `inject: { NAME: PATH }`"));
        }
        files.push(Injected { host, name });
    }
    Ok(files)
}

fn limits(field: Field) -> Read<Limits> {
    let table = field.table(keys::LIMITS)?;
    Ok(Limits {
        memory: table.optional("memory", Field::limit_size)?,
        cpus: table.optional("cpus", Field::positive_number)?,
        pids: table.optional("pids", Field::positive_count)?,
        disk: table.optional("disk", Field::limit_size)?,
    })
}

pub(super) fn budget(field: Field) -> Read<Budget> {
    let table = field.table(keys::BUDGET)?;
    Ok(Budget {
        tokens: table.optional("tokens", Field::count)?,
        cost: table.optional("cost", Field::money)?,
        requests: table.optional("requests", Field::count)?,
    })
}
