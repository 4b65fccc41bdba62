//! `veridiff image`

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Subcommand;
use clap::builder::PossibleValuesParser;

use super::Exit;
use super::session::interrupted;
use super::terminal::{count, note, print, safe, safe_line};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};
use crate::exchange::Pending;
use crate::image::daemon::{self, BuildOptions};
use crate::image::recipes::RECIPES;
use crate::image::{self, Stored, imported};
use crate::manifest::ImageSource;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Build the shipped recipes as veridiff/NAME, with Docker or Podman
    Build {
        /// Default: all of them
        #[arg(value_parser = PossibleValuesParser::new(RECIPES.iter().map(|recipe| recipe.name)))]
        recipes: Vec<String>,
        /// The Debian 12 image that `base` starts from, such as a mirror's
        #[arg(long, value_name = "IMAGE")]
        from: Option<String>,
        /// The network of the build's containers, such as `host`
        #[arg(long)]
        network: Option<String>,
        /// Run every step again
        #[arg(long)]
        no_cache: bool,
    },
    /// List the shipped recipes and the imported images
    List {
        /// One JSON object per line
        #[arg(long)]
        json: bool,
    },
    /// Keep an image file under a name, for every engine on this machine
    Import {
        /// From `docker save` or `docker export`, or an OCI archive; plain, gzip or zstd
        file: PathBuf,
        /// Default: the name that it was saved under, else the file's
        #[arg(long)]
        name: Option<String>,
    },
    /// Write an image as a file that `image import` and `docker load` read
    Export {
        name: String,
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Fetch an image from its registry, with no daemon, and keep it as `import` does
    Pull { name: String },
    /// Forget an imported image
    Remove { name: String },
}

pub async fn run(args: Args) -> Result<Exit> {
    tokio::select! {
        done = act(args.action) => done.map(|()| Exit::Success),
        () = interrupted() => Ok(Exit::Interrupted),
    }
}

async fn act(action: Action) -> Result<()> {
    let cache = Cache::locate()?;
    match action {
        Action::Build { recipes, from, network, no_cache } => {
            build(&cache, &recipes, BuildOptions { from, network, fresh: no_cache }).await?;
        }
        Action::List { json } => list(&cache, json).await?,
        Action::Import { file, name } => import(&cache, &file, name).await?,
        Action::Export { name, output } => export(&cache, name, output).await?,
        Action::Pull { name } => keep(&cache, &name, &image::pull(&cache, &name).await?)?,
        Action::Remove { name } => imported::remove(&cache, &name)?,
    }
    Ok(())
}

async fn build(cache: &Cache, names: &[String], mut options: BuildOptions) -> Result<()> {
    let docker = daemon::answering().await.ok_or_else(|| {
        Problem::new("building an image needs Docker or Podman, and neither answers")
            .help("build it elsewhere, then move it here with `veridiff image export` and `import`")
    })?;
    let base = &RECIPES[0];
    let needs_base = options.from.is_some() || daemon::find(&base.image()).await.is_none();
    for recipe in &RECIPES {
        let asked_for = names.is_empty() || names.iter().any(|name| name == recipe.name);
        if asked_for || (needs_base && recipe.name == base.name) {
            let log =
                |text: &str| text.lines().filter(|line| !line.is_empty()).for_each(|line| note(safe(line)));
            daemon::build(&docker, recipe, &options, log).await?;
            options.from = None;
            // An earlier import of that name would hide what was just built.
            if imported::remove(cache, &recipe.image()).is_ok() {
                note(format!("this replaces the imported {}", recipe.image()));
            }
            print(format!("built {}", recipe.image()));
        }
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct Row {
    name: String,
    digest: Option<String>,
    size: Option<u64>,
    state: &'static str,
    summary: &'static str,
}

async fn list(cache: &Cache, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for (name, image) in imported::list(cache)? {
        let summary = image::recipes::behind(&name).map_or("", |recipe| recipe.summary());
        rows.push(Row {
            name,
            size: Some(image.size()),
            digest: Some(image.digest),
            state: "imported",
            summary,
        });
    }
    for recipe in &RECIPES {
        if image::local(cache, &ImageSource::Named(recipe.image())).await?.is_none() {
            let digest = daemon::find(&recipe.image()).await.map(|(_, id)| id);
            let state = if digest.is_some() { "in Docker" } else { "not built" };
            rows.push(Row { name: recipe.image(), digest, size: None, state, summary: recipe.summary() });
        }
    }
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    for row in rows {
        if json {
            print(serde_json::to_string(&row)?);
        } else {
            let digest = row.digest.as_deref().and_then(|digest| digest.get(7..19)).unwrap_or("-");
            let size = row.size.map_or("-".into(), |size| ByteSize(size).to_string());
            let line =
                format!("{:width$}  {:9}  {digest:12}  {size:>9}  {}", row.name, row.state, row.summary);
            print(safe(line.trim_end()));
        }
    }
    Ok(())
}

async fn import(cache: &Cache, file: &Path, name: Option<String>) -> Result<()> {
    let mut images = image::read_tarball(cache, file).await?;
    match (images.as_mut_slice(), name) {
        ([(_, names)], Some(name)) => *names = vec![name],
        ([(_, names)], None) if names.is_empty() => {
            let stem = file.file_prefix().unwrap_or_default().to_string_lossy();
            *names = vec![stem.to_lowercase().replace(' ', "-")];
        }
        (images, name) if images.is_empty() || name.is_some() => {
            let held = count(images.len(), "image");
            return Err(Problem::new(format!("{} holds {held}, and a name is for one", file.display())));
        }
        _ => {}
    }
    for (image, names) in &images {
        if names.is_empty() {
            print(format!("{} has no name; a task can use that digest as its `image`", image.digest));
        }
        for name in names {
            keep(cache, name, image).map_err(|problem| problem.help("choose a name with --name"))?;
        }
    }
    Ok(())
}

fn keep(cache: &Cache, name: &str, image: &Stored) -> Result<()> {
    imported::keep(cache, name, image)?;
    print(format!("{} {}", safe_line(name), image.digest));
    Ok(())
}

async fn export(cache: &Cache, name: String, output: PathBuf) -> Result<()> {
    let image = image::fetch(cache, &ImageSource::Named(name.clone())).await?;
    let tag = image.tag_for(&name);
    let saved = format!("{} {}", safe_line(&tag), image.digest);
    let (pending, file) = Pending::create(&output)?;
    blocking(move || image.save(&tag, file))
        .await
        .context(|| format!("cannot write {}", output.display()))?;
    pending.finish()?;
    note(saved);
    Ok(())
}
