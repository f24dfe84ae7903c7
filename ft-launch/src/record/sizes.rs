//! The histogram of message sizes that `--stats` collects.

/// How many messages were sent, by the number of bits in their size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageSizes(Vec<u64>);

impl std::ops::Deref for MessageSizes {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl MessageSizes {
    pub(crate) fn add(&mut self, counts: &[u64]) {
        let Self(sum) = self;
        sum.resize(sum.len().max(counts.len()).min(u64::BITS as usize + 1), 0);
        sum.iter_mut().zip(counts).for_each(|(sum, &count)| *sum = sum.saturating_add(count));
    }

    /// Each range of sizes that has messages, in words, with their number.
    pub fn rows(&self) -> Vec<(String, u64)> {
        let range = |bits: usize| match bits {
            0 => "empty".to_owned(),
            1 => power_of_two(0),
            _ => format!("{} to under {}", power_of_two(bits - 1), power_of_two(bits)),
        };
        let used = self.0.iter().enumerate().filter(|&(_, &count)| count > 0);
        used.map(|(bits, &count)| (range(bits), count)).collect()
    }

    /// The same as a chart in text. Empty if there are no messages.
    pub fn lines(&self) -> Vec<String> {
        const WIDTH: f64 = 30.0;
        let most = self.0.iter().copied().max().unwrap_or(0);
        let digits = most.to_string().len();
        let line = |(range, count): (String, u64)| {
            let bar = "#".repeat((WIDTH * count as f64 / most as f64).ceil() as usize);
            format!("{range:>26}  {count:>digits$}  {bar}")
        };
        self.rows().into_iter().map(line).collect()
    }
}

fn power_of_two(exponent: usize) -> String {
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][exponent / 10];
    format!("{} {unit}", 1 << (exponent % 10))
}
