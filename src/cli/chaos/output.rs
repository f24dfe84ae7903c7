//! Comparing a run's standard output with that of the fault-free run.

use std::collections::HashSet;

/// How much of a line that differs is shown.
const EXCERPT_BYTES: usize = 160;

const ANOTHER_ORDER: &str = "it printed the lines in another order (see --any-order)";

/// How `actual` differs, if it does.
pub fn difference(expected: &[u8], actual: &[u8], any_order: bool) -> Option<String> {
    if expected == actual {
        return None;
    }
    let in_order = [expected, actual].map(|it| Vec::from_iter(it.split_inclusive(|&b| b == b'\n')));
    let mut sorted = in_order.clone();
    sorted.iter_mut().for_each(|lines| lines.sort_unstable());
    if sorted[0] == sorted[1] {
        return (!any_order).then(|| ANOTHER_ORDER.into());
    }
    let ([expected, actual], kind) =
        if any_order { (sorted, "sorted line") } else { (in_order, "line") };
    let at = std::iter::zip(&expected, &actual).take_while(|(a, b)| a == b).count();
    let (expected, actual) = (expected.get(at), actual.get(at));
    let alike = expected.zip(actual).map_or(0, |(expected, actual)| {
        std::iter::zip(*expected, *actual).take_while(|(a, b)| a == b).count()
    });
    let show = |line: Option<&&[u8]>| line.map_or("nothing".into(), |line| excerpt(line, alike));
    Some(format!("{kind} {} is {}, but should be {}", at + 1, show(actual), show(expected)))
}

/// The same for a job that was restarted, and so may print any line again. Each of the `killed`
/// processes may also leave one line unfinished. No line may be missing, and none may be new.
pub fn difference_after_restart(
    expected: &[u8],
    actual: &[u8],
    any_order: bool,
    killed: usize,
) -> Option<String> {
    // The launcher ends an unfinished line when another process prints.
    let [mut expected, mut actual] = [expected, actual].map(|text| {
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        Vec::from_iter(lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)))
    });
    let known: HashSet<_> = expected.iter().collect();
    let mut unknown = (1..).zip(&actual).filter(|(_, line)| !known.contains(line)).enumerate();
    let is_unfinished = |line| expected.iter().any(|whole| whole.starts_with(line));
    if let Some((_, (number, line))) =
        unknown.find(|&(earlier, (_, line))| earlier >= killed || !is_unfinished(line))
    {
        let line = excerpt(line, 0);
        return Some(format!("line {number} is {line}, which the fault-free run does not print"));
    }

    let is_in_order = first_missing(&expected, &actual).is_none();
    expected.sort_unstable();
    actual.sort_unstable();
    match first_missing(&expected, &actual) {
        Some(line) => Some(format!("the line {} is missing after a restart", excerpt(line, 0))),
        None => (!is_in_order && !any_order).then(|| ANOTHER_ORDER.into()),
    }
}

/// The first of `expected` that keeps it from being a subsequence of `actual`.
fn first_missing<'a>(expected: &[&'a [u8]], actual: &[&[u8]]) -> Option<&'a [u8]> {
    let mut rest = actual.iter();
    expected.iter().copied().find(|line| !rest.any(|other| other == line))
}

/// The part of `line` around the byte `at`, quoted.
fn excerpt(line: &[u8], at: usize) -> String {
    let start = if at < EXCERPT_BYTES { 0 } else { at - EXCERPT_BYTES / 2 };
    let end = line.len().min(start + EXCERPT_BYTES);
    let cut = |is_cut| if is_cut { "..." } else { "" };
    let text = String::from_utf8_lossy(&line[start..end]);
    format!("{}{text:?}{}", cut(start > 0), cut(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_the_first_line_that_differs() {
        let of = |actual: &str, any_order| difference(b"a\nb\n", actual.as_bytes(), any_order);
        assert_eq!(of("a\nb\n", false), None);
        assert_eq!(of("b\na\n", true), None);
        assert!(of("b\na\n", false).unwrap().contains("another order"));
        assert_eq!(of("a\n", false).unwrap(), r#"line 2 is nothing, but should be "b\n""#);
        assert_eq!(of("a\nb", false).unwrap(), r#"line 2 is "b", but should be "b\n""#);
        assert_eq!(
            of("b\na\nb\n", true).unwrap(),
            r#"sorted line 3 is "b\n", but should be nothing"#
        );
    }

    #[test]
    fn a_restart_may_repeat_lines_but_not_lose_or_change_one() {
        let of = |actual: &str, any_order| {
            difference_after_restart(b"go\nstep\nstep\nsum 12", actual.as_bytes(), any_order, 1)
        };
        assert_eq!(of("go\nstep\ngo\nstep\nstep\nsum 12", false), None);
        assert_eq!(of("go\nstep\nstep\nsum 1\ngo\nsum 12", false), None);
        assert_eq!(of("step\nstep\ngo\nsum 12", true), None);
        for (actual, cause) in [
            ("step\nstep\ngo\nsum 12", "another order"),
            ("go\ngo\nstep\nsum 12", r#"the line "step" is missing"#),
            ("go\nstep\nstep\nsum 1", r#"the line "sum 12" is missing"#),
            ("go\nstep\nstep\nsum 12\nsum 13", r#"line 5 is "sum 13", which"#),
            ("g\ngo\nst\nstep\nstep\nsum 12", r#"line 3 is "st", which"#),
        ] {
            assert!(of(actual, false).is_some_and(|it| it.contains(cause)), "{actual:?}");
        }
    }

    #[test]
    fn a_long_line_is_shown_where_it_differs() {
        let line = |middle| format!("{0}{middle}{0}", "-".repeat(10_000));
        let shown = difference(line("old").as_bytes(), line("new").as_bytes(), false).unwrap();
        assert!(shown.contains("-new-") && shown.contains("-old-") && shown.len() < 500, "{shown}");
    }
}
