//! veridiff runs coding agents in throwaway containers and decides from the diff whether the work
//! was done. The command line is the interface; `docs/architecture.md` maps the code.

// What only an engine that is left out would call.
#![cfg_attr(not(all(target_os = "linux", feature = "kubernetes")), allow(dead_code, unused_imports))]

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
mod http;
mod image;
mod judge;
mod manifest;
mod os;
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

/// The whole program: the runner, or the process that builds its embedded sandboxes.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    // That process forks and enters namespaces, so it starts before tokio has made any thread.
    match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(sandbox::builder::ROLE) => sandbox::builder::main(),
        _ => {
            // Fails only if a provider is installed already. The other one takes minutes to compile.
            #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            if !os::IS_LINUX {
                os::allow_many_files();
            }
            cli::main()
        }
    }
}
