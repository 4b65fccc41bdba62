//! veridiff runs coding agents in throwaway containers and decides from the diff whether the work
//! was done. The command line is the interface; `docs/architecture.md` maps the code.

mod agent;
mod batch;
mod cache;
mod cli;
mod deliver;
mod error;
mod event;
mod exchange;
mod facts;
mod gateway;
mod guest;
mod image;
mod judge;
mod manifest;
mod patch;
mod report;
mod sandbox;
mod secrets;
mod shell;
mod stack;
mod store;
mod trial;
mod verify;
mod workspace;

/// The whole program: the runner, or one of the roles that the executable plays in a sandbox.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    // These roles fork and enter namespaces, so they start before tokio has made any thread.
    match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(guest::ROLE) => guest::main(),
        Some(guest::terminal::ROLE) => guest::terminal::main(),
        Some(sandbox::enter::ROLE) => sandbox::enter::main(),
        Some(sandbox::kubernetes::PROBE_ROLE) => sandbox::kubernetes::probe_main(),
        Some(agent::ROLE) => agent::main(),
        _ => {
            // Fails only if a provider is installed already. The other one takes minutes to compile.
            #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            cli::main()
        }
    }
}
