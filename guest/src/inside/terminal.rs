//! The role that joins one command in a sandbox to the user's terminal, for `veridiff shell`.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use veridiff_guest::terminal::{STDERR, STDOUT, Size, Start};

use super::protocol::{CHUNK, Kind, frame};
use super::wire::read_frame;

/// What the command left in the background may write for ever.
const MOST_READS_AFTER_EXIT: usize = 256;

/// Our ends of the command's input and outputs.
struct Ends {
    input: File,
    outputs: Vec<(u32, File)>,
}

pub fn serve() -> io::Result<()> {
    let port = std::env::args().nth(2).unwrap_or_default().parse::<u16>().map_err(io::Error::other)?;
    let mut host = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    host.set_nodelay(true)?;
    let Start { argv, terminal } = serde_json::from_slice(&read_frame(&mut host)?.2)?;
    let (program, arguments) = argv.split_first().ok_or_else(|| io::Error::other("an empty command"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    let ends = match terminal {
        Some(size) => give_terminal(&mut command, size)?,
        None => give_pipes(&mut command)?,
    };
    let started = command.spawn();
    drop(command);
    let status = match started {
        Ok(child) => relay(child, ends, &mut host)?,
        Err(error) => {
            let line_end = if terminal.is_some() { "\r\n" } else { "\n" };
            host.write_all(&frame(Kind::Data, STDERR, format!("{program}: {error}{line_end}").as_bytes()))?;
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
    };
    host.write_all(&frame(Kind::End, 0, &[status]))?;
    // To exit now would tell the host of an end while output is still on its way.
    loop {
        std::thread::park();
    }
}

fn relay(mut child: Child, Ends { input, mut outputs }: Ends, host: &mut TcpStream) -> io::Result<u8> {
    let from_host = host.try_clone()?;
    std::thread::Builder::new().spawn(move || feed(from_host, input))?;
    let (exited, while_running) = io::pipe()?;
    let waiter = std::thread::Builder::new().spawn(move || {
        let _while_running = while_running;
        child.wait()
    })?;
    let (mut buffer, mut reads_after_exit) = (vec![0; CHUNK], 0);
    while !outputs.is_empty() && reads_after_exit < MOST_READS_AFTER_EXIT {
        let has_exited = poll(&mut [PollFd::new(&exited, PollFlags::IN)], Some(&Timespec::default()))? > 0;
        let mut watched: Vec<_> = outputs.iter().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
        watched.push(PollFd::new(&exited, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<_> =
            (0..outputs.len()).filter(|place| !watched[*place].revents().is_empty()).collect();
        if has_exited && ready.is_empty() {
            break;
        }
        reads_after_exit += usize::from(has_exited);
        for place in ready.into_iter().rev() {
            let (channel, file) = &mut outputs[place];
            match file.read(&mut buffer) {
                Ok(length @ 1..) => host.write_all(&frame(Kind::Data, *channel, &buffer[..length]))?,
                // A terminal that nobody holds open gives an error, where a pipe ends.
                _ => drop(outputs.remove(place)),
            }
        }
    }
    let status = waiter.join().map_err(|_| io::Error::other("cannot wait for the command"))??;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

fn feed(mut host: TcpStream, mut input: File) -> io::Result<()> {
    loop {
        match read_frame(&mut host)? {
            (Kind::Data, _, bytes) => input.write_all(&bytes)?,
            (Kind::Control, _, size) => resize(&input, serde_json::from_slice(&size)?)?,
            _ => return Ok(()),
        }
    }
}

fn give_pipes(command: &mut Command) -> io::Result<Ends> {
    let ((stdin, input), (output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    let [input, output, errors] = [OwnedFd::from(input), output.into(), errors.into()].map(File::from);
    Ok(Ends { input, outputs: vec![(STDOUT, output), (STDERR, errors)] })
}

fn give_terminal(command: &mut Command, size: Size) -> io::Result<Ends> {
    let open = |path: &OsStr| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
    let ours = open("/dev/ptmx".as_ref())?;
    let (descriptor, mut name) = (ours.as_raw_fd(), [0u8; 64]);
    // SAFETY: each call is given an open descriptor, and memory of the size that it is told or expects.
    unsafe {
        checked(libc::unlockpt(descriptor))?;
        checked(libc::ptsname_r(descriptor, name.as_mut_ptr().cast(), name.len()))?;
        let mut modes = std::mem::zeroed();
        checked(libc::tcgetattr(descriptor, &mut modes))?;
        // Or a backspace would erase one byte of a letter.
        modes.c_iflag |= libc::IUTF8;
        checked(libc::tcsetattr(descriptor, libc::TCSANOW, &modes))?;
    }
    resize(&ours, size)?;
    let name = CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?;
    let theirs = open(OsStr::from_bytes(name.to_bytes()))?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
    // SAFETY: the closure makes system calls only.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            checked(libc::ioctl(0, libc::TIOCSCTTY, 0))
        })
    };
    Ok(Ends { input: ours.try_clone()?, outputs: vec![(STDOUT, ours)] })
}

fn resize(terminal: &File, Size { rows, columns }: Size) -> io::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call reads one `winsize`.
    checked(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) })
}

fn checked(returned: libc::c_int) -> io::Result<()> {
    if returned == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
