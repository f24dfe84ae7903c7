//! A campaign as JUnit XML: a test case for each run.

use super::checker::Verdict;
use super::report::{RunResult, Summary};

pub fn xml(summary: &Summary) -> String {
    let name = escape(&summary.program);
    let totals = format!(
        r#"tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3}""#,
        summary.results.len(),
        summary.bad_runs(),
        summary.count(Verdict::Refused),
        summary.results.iter().fold(0.0, |sum, result| sum + result.seconds),
    );
    let cases: String = summary.results.iter().map(|result| test_case(&name, result)).collect();
    let seed = summary.seed;
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="ulfm chaos {name}" {totals}>
    <properties><property name="seed" value="{seed}"/></properties>
{cases}  </testsuite>
</testsuites>
"#
    )
}

fn test_case(class: &str, result: &RunResult) -> String {
    let RunResult { run, verdict, seconds, .. } = result;
    let outcome = match (&result.smallest, &result.reason) {
        (Some(smallest), _) => {
            let (message, text) = (escape(&smallest.reason), escape(&smallest.to_string()));
            format!(r#"<failure type="{}" message="{message}">{text}</failure>"#, verdict.name())
        }
        (None, Some(reason)) => format!(r#"<skipped message="refused: {}"/>"#, escape(reason)),
        (None, None) => String::new(),
    };
    let faults = escape(&result.faults.join(","));
    format!(
        "    <testcase classname=\"{class}\" name=\"run {run}\" time=\"{seconds:.3}\">\
         {outcome}<system-out>{faults}</system-out></testcase>\n"
    )
}

fn escape(text: &str) -> String {
    let escape = |c| match c {
        '&' => "&amp;".to_owned(),
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '"' => "&quot;".to_owned(),
        // XML has no way at all to write these.
        ..' ' | '\u{fffe}' | '\u{ffff}' if c != '\n' => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}
