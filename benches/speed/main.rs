//! Times recovery and messages with real processes.
//!
//!     cargo bench --bench speed [-- WORD]
//!
//! It runs the rows whose name has WORD, and exits 1 if one misses its target. This program is
//! also the job that it times: under `ulfm run` it plays the part that its argument names.

mod ranks;

use std::collections::BTreeMap;
use std::process::{Command, ExitCode, Stdio};

/// How many jobs make up a row. Each gives many samples, and the row is the median of them all.
const JOBS: usize = 3;

struct Row {
    name: &'static str,
    unit: &'static str,
    part: &'static str,
    ranks: usize,
    options: &'static [&'static str],
    target: Option<f64>,
}

const PINNED: &[&str] = &["--bind-to", "core"];

#[rustfmt::skip]
const ROWS: &[Row] = &[
    Row { name: "kill to repaired", unit: "ms", part: "repair", ranks: 4, options: &[], target: Some(15.0) },
    Row { name: "kill to repaired", unit: "ms", part: "repair", ranks: 16, options: &[], target: None },
    Row { name: "kill to repaired", unit: "ms", part: "repair", ranks: 64, options: &[], target: None },
    Row { name: "kill to repaired", unit: "ms", part: "repair", ranks: 256, options: &[], target: None },
    Row { name: "one way 8 B, pinned", unit: "µs", part: "ping-small", ranks: 2, options: PINNED, target: Some(1.0) },
    Row { name: "one way 1 MiB, pinned", unit: "µs", part: "ping-large", ranks: 2, options: PINNED, target: None },
    Row { name: "agree, pinned", unit: "µs", part: "agree", ranks: 2, options: PINNED, target: None },
    Row { name: "agree", unit: "µs", part: "agree", ranks: 4, options: &[], target: None },
    Row { name: "agree", unit: "µs", part: "agree", ranks: 64, options: &[], target: None },
    Row { name: "CPU of a blocked rank", unit: "%", part: "blocked", ranks: 2, options: &[], target: Some(0.1) },
];

/// Runs one job. Ranks print `value X`, or `from ROUND X` and `to ROUND X` for a span that ends at
/// its last `to`.
fn samples(row: &Row) -> Vec<f64> {
    let output = Command::new(env!("CARGO_BIN_EXE_ulfm"))
        .args(["run", "-n", &row.ranks.to_string()])
        .args(row.options)
        .arg(std::env::current_exe().expect("this program has a path"))
        .arg(row.part)
        .stdin(Stdio::null())
        .output()
        .expect("ulfm starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let (mut values, mut spans) = (Vec::new(), BTreeMap::<String, (f64, f64)>::new());
    let number = |text: &str| text.parse::<f64>().expect("ranks print numbers");
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["value", value] => values.push(number(value)),
            ["from", round, at] => spans.entry(round.to_owned()).or_default().0 = number(at),
            ["to", round, at] => {
                let (_, end) = spans.entry(round.to_owned()).or_default();
                *end = end.max(number(at));
            }
            _ => panic!("a rank printed {line:?}"),
        }
    }
    values.extend(spans.values().map(|(start, end)| end - start));
    values
}

fn main() -> ExitCode {
    let word = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    if std::env::var_os("ULFM_RANK").is_some() {
        return ulfm::run(|world| ranks::play(world, &word));
    }
    let mut missed = false;
    println!("{:32}{:>6}{:>10}{:>10}{:>8}", "", "ranks", "median", "90%", "target");
    for row in ROWS.iter().filter(|row| row.name.contains(&word)) {
        let mut values: Vec<f64> = (0..JOBS).flat_map(|_| samples(row)).collect();
        values.sort_by(f64::total_cmp);
        let (median, high) = (values[values.len() / 2], values[values.len() * 9 / 10]);
        let miss = row.target.is_some_and(|target| median >= target);
        missed |= miss;
        println!(
            "{:32}{:6}{median:10.3}{high:10.3}{:>8}{}",
            format!("{} ({})", row.name, row.unit),
            row.ranks,
            row.target.map(|target| target.to_string()).unwrap_or_default(),
            if miss { "  MISSED" } else { "" },
        );
    }
    if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
