//! The `rlkit` binary.

fn main() -> std::process::ExitCode {
    rlkit::cli::main()
}
