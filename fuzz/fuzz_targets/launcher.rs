//! Any bytes are an error, or a message between launcher, relay, daemon and rank that can be sent again.
//!
//! `fuzz/run launcher`

#![no_main]

use libfuzzer_sys::fuzz_target;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ulfm_control::protocol::{Order, Report};
use ulfm_control::rank_protocol::{FromRank, ToRank};
use ulfm_control::tree::{Down, Up};
use ulfm_core::codec::{decode, encode};

fn check<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(message) = decode::<T>(bytes) {
        let again = encode(&message).unwrap();
        assert_eq!(encode(&decode::<T>(&again).unwrap()).unwrap(), again);
    }
}

fuzz_target!(|bytes: &[u8]| {
    check::<Order>(bytes);
    check::<Report>(bytes);
    check::<FromRank>(bytes);
    check::<ToRank>(bytes);
    check::<Down>(bytes);
    check::<Up>(bytes);
});
