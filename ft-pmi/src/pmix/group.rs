//! The results of making a group, part of which libpmix may take for its own.

use super::abi::{Bytes, Data, DataArray, Info, Proc, Value, tag, terminated};

/// What the members of a new group have committed.
pub const GROUP_DATA: &str = "pmix.grp.endpt";

/// Some versions of libpmix take the data out, set its pointer to null, and `free` it later.
#[derive(Default)]
pub struct GroupResults {
    pub infos: Vec<Info>,
    /// What the membership points to.
    _members: Option<(Box<DataArray>, Vec<Proc>)>,
}

impl GroupResults {
    pub fn new(context_id: u64, members: Vec<Proc>, data: &[u8]) -> Self {
        let info =
            |key, tag, data| Info { key: terminated(key), flags: 0, value: Value { tag, data } };
        let array = Box::new(DataArray {
            tag: tag::PROC,
            len: members.len(),
            start: members.as_ptr().cast(),
        });
        let mut results = vec![
            info("pmix.grp.ctxid", tag::SIZE, Data { size: context_id as usize }),
            info("pmix.grp.mbrs", tag::DATA_ARRAY, Data { pointer: (&raw const *array).cast() }),
        ];
        if !data.is_empty() {
            // SAFETY: the new block is checked, and is as long as the data.
            let start = unsafe {
                let start = libc::malloc(data.len()).cast::<u8>();
                assert!(!start.is_null(), "out of memory");
                start.copy_from_nonoverlapping(data.as_ptr(), data.len());
                start
            };
            results.push(info(
                GROUP_DATA,
                tag::BYTE_OBJECT,
                Data { bytes: Bytes { start, len: data.len() } },
            ));
        }
        Self { infos: results, _members: Some((array, members)) }
    }
}

impl Drop for GroupResults {
    fn drop(&mut self) {
        for info in self.infos.iter().filter(|info| info.value.tag == tag::BYTE_OBJECT) {
            // SAFETY: the tag names this member, whose pointer is null or still that of `new`.
            unsafe { libc::free(info.value.data.bytes.start.cast_mut().cast()) }
        }
    }
}
