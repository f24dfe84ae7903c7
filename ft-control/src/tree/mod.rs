//! The control tree: how orders and reports travel in a job of many hosts, and who leads the job.
//!
//! Each host has a [`Relay`] between its daemon and the tree, and the launcher is the [`Root`]. Both
//! are state machines: inputs and the time go in, and actions come out. `docs/tree.md` has the
//! protocol, and the reasons for which it is safe.

mod branch;
mod log;
mod messages;
mod relay;
mod root;
mod shape;
mod times;

pub use self::branch::{ChildEvent, LinkAction};
pub use self::messages::{Adoption, Down, Hello, Reach, Snapshot, Term, Up};
pub use self::relay::{Relay, RelayAction};
pub use self::root::{Plan, Root, RootEvent};
pub use self::shape::FANOUT;
pub use self::times::Times;
