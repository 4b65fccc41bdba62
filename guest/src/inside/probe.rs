//! Listens for another pod, or tries to reach one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use veridiff_guest::probe::UNREACHED;

const PORT: u16 = 4242;

pub fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(2).collect();
    let [address, seconds] = &arguments[..] else {
        let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)));
        listener.iter().flat_map(TcpListener::incoming).for_each(drop);
        return ExitCode::FAILURE;
    };
    let (Ok(address), Ok(seconds)) = (address.parse::<IpAddr>(), seconds.parse()) else {
        return ExitCode::FAILURE;
    };
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        if TcpStream::connect_timeout(&SocketAddr::new(address, PORT), Duration::from_secs(2)).is_ok() {
            return ExitCode::SUCCESS;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    ExitCode::from(UNREACHED)
}
