fn main() -> std::process::ExitCode {
    veridiff::main()
}
