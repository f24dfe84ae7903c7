//! Turns values into bytes and back. Nothing stored uses this encoding, so it can be swapped.

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{ErrorKind, Result, error};

/// The most memory that a decoded value may claim, so that a corrupt length is an error.
pub const MAX_VALUE_BYTES: usize = 16 << 30;

/// The same limit for input of up to [`SMALL_INPUT_BYTES`]. It is tighter because a few bytes of
/// another type's encoding can pass for the length of a huge string.
const MAX_SMALL_VALUE_BYTES: usize = 64 << 20;
const SMALL_INPUT_BYTES: usize = 1 << 20;

/// Appends the encoding of `value` to `bytes`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) -> Result<()> {
    match bincode::serde::encode_into_std_write(value, bytes, config::standard()) {
        Ok(len) if len <= MAX_VALUE_BYTES => Ok(()),
        Ok(len) => Err(error(
            ErrorKind::Codec,
            format_args!("a value of {len} bytes is over the limit of {MAX_VALUE_BYTES}"),
        )),
        Err(cause) => Err(error(ErrorKind::Codec, format_args!("cannot serialize: {cause}"))),
    }
}

/// The encoding of `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).map(|()| bytes)
}

/// The value that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let config = config::standard();
    let decoded = if bytes.len() <= SMALL_INPUT_BYTES {
        bincode::serde::borrow_decode_from_slice(
            bytes,
            config.with_limit::<MAX_SMALL_VALUE_BYTES>(),
        )
    } else {
        bincode::serde::borrow_decode_from_slice(bytes, config.with_limit::<MAX_VALUE_BYTES>())
    };
    let cause = match decoded {
        Ok((value, len)) if len == bytes.len() => return Ok(value),
        Ok((_, len)) => format!("{} bytes are left over", bytes.len() - len),
        Err(cause) => cause.to_string(),
    };
    let name = std::any::type_name::<T>();
    Err(error(ErrorKind::Codec, format_args!("the message is not a `{name}`: {cause}")))
}
