//! Making communicators: dup, split, create, spawn and merge.

use std::ffi::OsString;
use std::path::PathBuf;

use super::ulfm::Calling;
use super::{Comm, CommExt};
use crate::backend::{Call, SpawnRequest};
use crate::error::{Result, invalid};
use crate::group::Group;
use crate::launcher::ChildSpec;
use crate::point::Operation;

/// # Making communicators
/// These calls are collective. After a death or a revoke one may succeed at some ranks and fail at
/// others. The new communicator is then revoked wherever it exists, so nobody waits on it.
impl Comm {
    /// A communicator with the same members, whose messages are separate from this one's.
    pub async fn dup(&self) -> Result<Self> {
        self.construct(Operation::Dup, Call::Dup).await.map(member)
    }

    /// One communicator for each `color`, ordered by `key` and then by old rank.
    /// A rank that passes no color gets none.
    pub async fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.check_intra(Operation::Split)?;
        self.construct(Operation::Split, Call::Split { color, key }).await
    }

    /// A communicator of `group`, in its order. Every rank passes the same group, and those
    /// outside it get `None`.
    pub async fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.check_intra(Operation::Create)?;
        if !group.difference(self.group()).is_empty() {
            let error = invalid("the group has members that the communicator lacks");
            return self.check_collective(Err(error));
        }
        self.construct(Operation::Create, Call::Create { group: group.clone() }).await
    }

    /// Starts processes, and gives an intercommunicator whose remote group they are. They find it
    /// in [`parent`](Self::parent). Only the `children` of `root` count.
    ///
    /// If a child cannot be started, every parent gets the same error and no child is left.
    pub async fn spawn(&self, root: usize, children: &[Child]) -> Result<Self> {
        let request = (self.rank() == root).then(|| SpawnRequest {
            children: Ok(children.iter().map(|child| child.0.clone()).collect()),
            join_info: None,
        });
        self.spawn_request(root, request).await
    }

    /// Joins the two groups of an intercommunicator. The one that passes `high = false` comes
    /// first or, if both pass the same, the parents.
    pub async fn merge(&self, high: bool) -> Result<Self> {
        if self.remote_group().is_none() {
            return self.raise(Err(invalid("merge needs an intercommunicator")));
        }
        self.construct(Operation::Merge, Call::Merge { high }).await.map(member)
    }

    async fn construct(&self, name: Operation, call: Call) -> Result<Option<Self>> {
        self.or_revoke(Calling::post(self, name, call).communicator()).await
    }
}

/// For the calls whose result has every caller in it.
pub(super) fn member(comm: Option<Comm>) -> Comm {
    comm.expect("the caller is a member of the result")
}

/// A process for [`Comm::spawn`] to start. Whatever is not set is as it was when the root started.
#[derive(Clone, Debug)]
#[must_use]
pub struct Child(ChildSpec);

impl Child {
    /// A child that runs `program`, with no arguments.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self(ChildSpec { program: Some(program.into()), ..ChildSpec::default() })
    }

    /// A child that runs the root's own command, arguments included.
    pub fn same_program() -> Self {
        Self(ChildSpec::default())
    }

    /// Replaces the arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.0.args = Some(args.into_iter().map(Into::into).collect());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.0.env.push((name.into(), value.into()));
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.0.directory = Some(directory.into().into_os_string());
        self
    }

    /// Chooses the host, by the name that [`Comm::host_of`] gives.
    pub fn host(mut self, name: &str) -> Self {
        self.0.host = Some(name.into());
        self
    }
}
