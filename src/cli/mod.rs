//! One file per command. The only code that prints or draws progress.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(2)
}
