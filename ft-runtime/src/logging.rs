//! Logging under `RUST_LOG`.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Logs to standard error as `RUST_LOG` says, unless the program has a subscriber of its own.
pub fn init_logging() {
    let is_ours = |_: &String| !tracing::dispatcher::has_been_set();
    let Some(directives) = std::env::var("RUST_LOG").ok().filter(is_ours) else { return };
    match directives.parse::<Targets>() {
        Ok(targets) => {
            // Another crate of the program may turn the colours on, and logs often go to a file.
            let lines =
                tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
            let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
        }
        Err(cause) => eprintln!("ulfm: ignoring RUST_LOG={directives}: {cause}"),
    }
}
