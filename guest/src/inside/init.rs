//! PID 1 inside a sandbox: starts, reaps and relays. It serves one request at a time over its
//! stdio, and exits when its input closes, which ends every process of the sandbox.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::path::{Path, PathBuf};

use veridiff_guest::proof::Inodes;

use super::children::Children;
use super::command::{self, Setting};
use super::memory::Cgroup;
use super::protocol::{self, Entry, Owner, Reply, Request, Run, Selection};
use super::scan::{self, Outside, Watch};
use super::services::{self, Services};
use super::users::{self, Identity};
use super::wire::Wire;
use super::{clock, disk, layer, limits, needs, proof, relay, renames};

pub fn serve() -> io::Result<()> {
    // The guest kills every process that it can see, which is only right in a namespace of its own.
    if std::process::id() != 1 {
        return Err(io::Error::other("the guest must be PID 1 of its sandbox"));
    }
    // SAFETY: no other thread exists yet. They mostly wait, and each would set up a heap of its own.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    let writes = disk::Writes::open();
    // Keeps commands from tracing the guest or opening its stdio through /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let children = Children::new()?;
    // Its thread must exist before a command can use up the limit on processes.
    clock::Stopwatch::start();
    let mut guest = Guest {
        writes,
        wire: Wire::start()?,
        children,
        services: Services::default(),
        user: Identity::Guest,
        aliases: false,
        workdir: PathBuf::new(),
        watches: HashMap::new(),
        outside: Outside::new(),
    };
    while let Some(request) = guest.wire.request()? {
        let reply = guest.answer(request).unwrap_or_else(|error| Reply::Failed(error.to_string()));
        guest.wire.reply(&reply)?;
    }
    Ok(())
}

struct Guest {
    wire: Wire,
    children: Children,
    services: Services,
    user: Identity,
    aliases: bool,
    workdir: PathBuf,
    watches: HashMap<PathBuf, Watch>,
    outside: Outside,
    writes: disk::Writes,
}

impl Guest {
    fn answer(&mut self, request: Request) -> io::Result<Reply> {
        match request {
            Request::Open { user, aliases, workdir, folders, links } => {
                self.user = user.map_or(Identity::Guest, Identity::Other);
                (self.aliases, self.workdir) = (aliases, workdir);
                furnish(user, &folders, &mut self.outside)?;
                for (link, target) in links {
                    let _ = fs::create_dir_all(link.with_file_name("")).and_then(|()| symlink(target, link));
                }
            }
            Request::Prove { samples, writable, privileged } => {
                proof::require_alike(&samples)?;
                proof::require_writable(&writable, &self.workdir, (!privileged).then_some(self.user))?;
            }
            Request::Identify { paths } => return Ok(Reply::Inodes(Inodes::at(&paths))),
            Request::AssistRenames => renames::assist(&self.workdir)?,
            Request::Become { user, folders, mounts } => {
                let before = self.user;
                self.user = Identity::of(&user, self.aliases, &mut self.outside)?;
                mounts.iter().try_for_each(|mount| self.user.require_readable(mount))?;
                let root = before.owner().map(|_| Owner::ROOT);
                if let Some(owner) = self.user.owner().or(root) {
                    folders
                        .iter()
                        .try_for_each(|folder| users::hand_over(folder, owner, &mut self.outside))?;
                }
            }
            Request::Watch { root, overlay, with_git } => {
                let watch = Watch::start(&root, overlay, with_git, &self.workdir)?;
                self.watches.insert(root, watch);
                self.outside.forget_commands();
            }
            Request::Put { root, for_user } => {
                let (user, owner) = (self.user.owner(), self.user.owner().filter(|_| for_user));
                let outside = &mut self.outside;
                let is_outside = root != self.workdir;
                layer::apply(self.wire.input(), &root, layer::Into::Sandbox(owner), |path| {
                    // What `setup` left in the home is the user's, though root wrote it.
                    if let Some(user) = user.filter(|_| path.starts_with(protocol::HOME)) {
                        let _ = lchown(path, Some(user.uid), Some(user.gid));
                    }
                    if is_outside {
                        outside.note_ours(path);
                    }
                })?;
            }
            Request::Run(run) => {
                // Only a watched sandbox is asked for its strays.
                self.outside.note_command(!self.watches.is_empty());
                let identity = self.identity_for(&run).unwrap_or(self.user);
                let setting = Setting { identity, has_aliases: self.aliases };
                let disk =
                    disk::Disk::new(run.bounds.disk, &self.workdir, self.outside.starts(), &self.writes);
                let meter = limits::Meter::new(run.bounds, disk);
                let outcome = command::run(&run, setting, &mut self.children, meter, &self.wire);
                renames::settle();
                return outcome.map(Reply::Ended);
            }
            Request::Serve { name, run } => self.serve(name, &run)?,
            Request::Service { name, port } => {
                let listens = port.is_some_and(|port| services::connect(port).is_ok());
                let status = self.services.report(&name, &mut self.children, self.wire.output())?;
                return Ok(Reply::Service { status, listens });
            }
            Request::ServicesReady => {
                if let Some(watch) = self.watches.get(&self.workdir) {
                    self.services.claim_files(&self.workdir, |path| watch.had(path));
                }
            }
            Request::EndServices => self.children.kill_all(),
            Request::Dial { port } => {
                self.wire.relays().carry(services::connect(port)?, port);
            }
            Request::Read { path, limit } => return self.read(&path, limit),
            Request::Changes { root } => self.list(&root, |found| self.watch(&root)?.changes(found))?,
            Request::Strays => {
                self.list(Path::new("/"), |found| self.outside.written(&self.workdir, found))?
            }
            Request::Pack { root, selection } => self.pack(&root, selection)?,
            // That stays in its counts, and would put the blame for a later kill on the next command.
            Request::Fingerprint if Cgroup::of_this_sandbox().is_some_and(|it| it.has_been_full()) => {}
            Request::Fingerprint => return Ok(Reply::Fingerprint(self.outside.fingerprint())),
            Request::Listen { port } => return relay::listen(self.wire.relays(), port).map(Reply::Port),
        }
        Ok(Reply::Done)
    }

    fn identity_for(&mut self, run: &Run) -> io::Result<Identity> {
        run.user.as_ref().map_or(Ok(self.user), |user| Identity::of(user, self.aliases, &mut self.outside))
    }

    fn serve(&mut self, name: String, run: &Run) -> io::Result<()> {
        let (identity, note) = match self.identity_for(run) {
            Ok(identity) => (identity, String::new()),
            Err(why) => (self.user, format!("[veridiff: `user` is not applied: {why}]\n")),
        };
        let folder = &run.folder;
        if !folder.exists() {
            fs::create_dir_all(folder)?;
            identity.owner().map_or(Ok(()), |owner| users::hand_over(folder, owner, &mut self.outside))?;
        }
        let is_watched = !self.watches.is_empty();
        if is_watched && self.services.started.is_none() {
            self.services.started = Some(self.outside.starts_now());
        }
        self.outside.note_command(is_watched);
        let started = command::spawn(run, Setting { identity, has_aliases: self.aliases }, true);
        let (keeper, output) = started.map_err(|error| layer::at(Path::new(&run.argv.join(" ")), error))?;
        self.children.add_keeper(keeper);
        self.services.add(name, keeper, output, note)
    }

    fn watch(&self, root: &Path) -> io::Result<&Watch> {
        self.watches.get(root).ok_or_else(|| io::Error::other("that folder is not being watched"))
    }

    /// `scan` finds paths below `root`. Those of the services are passed over.
    fn list(&self, root: &Path, scan: impl FnOnce(scan::Found) -> io::Result<()>) -> io::Result<()> {
        let mut output = BufWriter::with_capacity(protocol::CHUNK, self.wire.output());
        scan(&mut |entry: Entry| match self.services.own(&root.join(&entry.path)) {
            true => Ok(()),
            false => entry.write(&mut output),
        })?;
        output.flush()
    }

    fn read(&self, path: &Path, limit: u64) -> io::Result<Reply> {
        let Some(file) = needs::open_regular(&self.workdir.join(path)) else { return Ok(Reply::Missing) };
        let metadata = file.metadata()?;
        io::copy(&mut file.take(limit), &mut self.wire.output())?;
        Ok(Reply::File { size: metadata.len(), changed_at: scan::changed_at(&metadata) })
    }

    fn pack(&self, root: &Path, selection: Selection) -> io::Result<()> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(protocol::CHUNK, self.wire.output()));
        match selection {
            Selection::Listed => {
                let mut names = Vec::new();
                self.wire.input().read_to_end(&mut names)?;
                for path in protocol::split_paths(&names) {
                    layer::append(&mut archive, &root.join(path), path)?;
                }
            }
            Selection::Changed => self
                .watch(root)?
                .changes(&mut |entry| layer::append(&mut archive, &root.join(&entry.path), &entry.path))?,
            Selection::All if root.is_dir() => layer::append_tree(&mut archive, root, Path::new(""))?,
            Selection::All => {}
        }
        archive.into_inner()?.flush()
    }
}

/// Makes the folders that every sandbox has, and mends what programs expect of /etc.
fn furnish(user: Option<Owner>, folders: &[PathBuf], outside: &mut Outside) -> io::Result<()> {
    for folder in folders {
        fs::create_dir_all(folder).map_err(|error| layer::at(folder, error))?;
        if let Some(user) = user {
            chown(folder, Some(user.uid), Some(user.gid))?;
        }
    }
    // The rest is a courtesy: a pod that is not root may not be allowed.
    if fs::create_dir("/tmp").is_ok() || user.is_some() {
        let _ = fs::set_permissions("/tmp", fs::Permissions::from_mode(0o1777));
    }
    let _ = fs::create_dir("/etc");
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for name in ["localhost", &host] {
        if !fs::read_to_string("/etc/hosts").unwrap_or_default().contains(name) {
            users::append_line("/etc/hosts", &format!("127.0.0.1 {name}"), outside);
        }
    }
    let owner = user.unwrap_or(Owner::ROOT);
    users::register(if owner.uid == 0 { "root" } else { "agent" }, owner, outside);
    Ok(())
}
