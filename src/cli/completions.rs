//! `ulfm completions`.

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct Completions {
    /// The shell to write it for
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self, cli: &Command) -> Result<u8, String> {
        // The generator would offer the hidden subcommands too.
        let public = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut cli = Command::new("ulfm").version(env!("CARGO_PKG_VERSION")).subcommands(public);
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "ulfm", &mut script);
        let written = io::stdout().write_all(&script);
        written.map(|()| 0).map_err(|cause| format!("cannot write the script: {cause}"))
    }
}
