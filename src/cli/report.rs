//! `veridiff report`

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::Exit;
use super::terminal::{note, safe_line};
use crate::error::{Context, Problem, Result};
use crate::report::{self, Comparison, Format, Source};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, or several to put side by side
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Default: what the extension of --output says, else html
    #[arg(long, short, ignore_case = true)]
    format: Option<Format>,
    /// Default: stdout, but RUN/report.html rather than HTML on a terminal
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let sources = Source::open_all(&args.runs)?;
    let comparison = Comparison::of(&sources);
    let by_extension = || Format::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_extension).unwrap_or(Format::Html);
    let output = match args.output {
        None if format == Format::Html && io::stdout().is_terminal() => {
            Some(sources[0].run.path.join("report.html"))
        }
        output => output.filter(|path| path != Path::new("-")),
    };
    let write_to = |out: Box<dyn Write>| {
        let mut out = BufWriter::new(out);
        report::write(format, &comparison, &mut out)?;
        Ok::<_, Problem>(out.flush()?)
    };
    match output {
        Some(path) => {
            let file = create(&path, &sources);
            file.and_then(|file| write_to(Box::new(file)))
                .context(|| format!("cannot write {}", path.display()))?;
            note(format!("Wrote {}", safe_line(&path.to_string_lossy())));
        }
        None => write_to(Box::new(Pipe)).context(|| "cannot write the report")?,
    }
    Ok(Exit::Success)
}

fn create(path: &Path, sources: &[Source]) -> Result<File> {
    let is_record = |file: PathBuf| {
        let is_ours =
            |kind: &std::ffi::OsStr| ["json", "jsonl", "diff", "log"].iter().any(|ours| kind == *ours);
        file.extension().is_some_and(is_ours)
            && sources.iter().any(|source| file.starts_with(&source.run.path))
    };
    if path.canonicalize().is_ok_and(is_record) {
        return Err(Problem::new("it is part of the run").help("choose another --output"));
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    Ok(File::create(path)?)
}

/// Stdout, where a reader that has left (`| head`) is no error.
struct Pipe;

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
