//! Exit statuses.

/// The exit status of a job that a program aborts with `code`.
///
/// The kernel keeps only the low byte, and a failure must not turn into success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_code_of_zero_gives_status_zero() {
        assert_eq!([0, 3, 256, 259, -1, -256].map(super::exit_status), [0, 3, 1, 3, 255, 1]);
    }
}
