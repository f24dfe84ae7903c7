//! The reader, on a kept sample and on what crashes, editors and later releases make of it.

use testkit::{Trial, assert_has, tests};
use ulfm_launch::record::{Reason, Record, State};

use super::SAMPLE;

pub fn tests() -> Vec<Trial> {
    tests![
        the_kept_sample_is_read,
        a_record_that_is_cut_anywhere_is_read,
        additions_of_a_later_release_are_passed_over,
        a_record_that_went_through_windows_is_the_same,
        damage_is_an_error_that_names_the_line,
    ]
}

fn parse(text: &str) -> Record {
    Record::parse(text.as_bytes()).unwrap()
}

fn the_kept_sample_is_read() {
    let record = parse(SAMPLE);
    assert_eq!((record.job.size, record.processes.len(), record.missing_lines), (4, 7, 0));
    assert_eq!(record.state(), State::Ended(Reason::Finished));
    let replays: Vec<_> = record.faults.iter().map(|fault| &*fault.replay).collect();
    assert_eq!(replays, ["kill:rank=1@loop.step#100", "kill:node=n2@loop.step#300"]);
    let lost: Vec<_> = record.repairs.iter().map(|repair| &*repair.lost).collect();
    assert_eq!(lost, [&[1][..], &[2, 3]]);
    assert_eq!((&*record.lost_nodes[0].host, &*record.processes[&6].start.host), ("n2", "n3"));
    assert!(record.job.hosts[2].spare && !record.message_sizes.is_empty());
}

fn a_record_that_is_cut_anywhere_is_read() {
    for cut in SAMPLE.find('\n').unwrap()..SAMPLE.len() {
        let (kept, rest) = SAMPLE.split_at(cut);
        let is_torn = !kept.ends_with('\n') && !rest.starts_with('\n');
        let whole_lines = if is_torn { &kept[..kept.rfind('\n').unwrap()] } else { kept };
        let expected = Record { missing_lines: is_torn.into(), ..parse(whole_lines) };
        assert_eq!(parse(kept), expected);
    }
    // Some file systems leave zeros after a power cut.
    assert_eq!(parse(&format!("{SAMPLE}\0\0\0\0")).end, parse(SAMPLE).end);
}

fn additions_of_a_later_release_are_passed_over() {
    let new_event = "}\n{\"event\":\"eclipse\",\"process\":\"all\",\"at\":0,\"time\":0}\n";
    let later = SAMPLE.replace('{', r#"{"new":[{}],"#).replace("}\n", new_event);
    let unknown_lines = SAMPLE.lines().count() as u64;
    assert_eq!(parse(&later), Record { unknown_lines, ..parse(SAMPLE) });
    let new_reason = SAMPLE.replace(r#""finished""#, r#""eclipsed""#);
    assert_eq!(parse(&new_reason).state(), State::Ended(Reason::Other));
}

fn a_record_that_went_through_windows_is_the_same() {
    let text = format!("\u{feff}{}\r\n", SAMPLE.replace('\n', "\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(&text), parse(SAMPLE));
    assert_eq!(Record::parse(&utf16).unwrap(), parse(SAMPLE));
}

fn damage_is_an_error_that_names_the_line() {
    let second_line = |line: &str| SAMPLE.replacen('\n', &format!("\n{line}\n"), 1);
    for (text, cause) in [
        (String::new(), "it is empty"),
        ("a,b\n1,2\n".into(), "not a job record"),
        (SAMPLE.replace(r#""version":1"#, r#""version":2"#), "its format is version 2"),
        (SAMPLE.replace(r#""version":1"#, r#""version":"1""#), "line 1: invalid type"),
        (second_line(r#"{"event":"jo"#), "line 2: "),
        (second_line(r#"{"event":"join","at":0,"time":0}"#), "line 2: missing field `process`"),
        (
            second_line(r#"{"event":"gap","lines":1,"at":-1,"time":0}"#),
            "line 2: -1e0 is not a time",
        ),
        (SAMPLE.repeat(2), "a second job starts here"),
    ] {
        assert_has(Record::parse(text.as_bytes()).unwrap_err(), cause);
    }
}
