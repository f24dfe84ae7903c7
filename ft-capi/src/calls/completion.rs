//! The wait and test families.

use std::task::{Context, Poll};

use super::prelude::*;
use crate::abi::UNDEFINED;
use crate::progress::{test, wait};
use crate::request::{Progress, Request};
use crate::transfer::Completion;

type Handles = Ptr<Handle<Request>>;

/// One request of a call, and what its last poll found.
struct Entry {
    handle: Handles,
    /// `None` for `MPI_REQUEST_NULL`.
    request: Option<Rc<Request>>,
    progress: Progress,
}

impl Entry {
    fn new(handle: Handles) -> Result<Self> {
        Ok(Self { handle, request: look_up(handle.get()?)?, progress: Progress::Running })
    }

    fn all(count: c_int, handles: Handles) -> Result<Vec<Self>> {
        let count = natural(count, Class::ARG, "the number of requests")?;
        (0..count).map(|at| Self::new(handles.at(at))).collect()
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Progress {
        self.progress = self.request.as_ref().map_or(Progress::Inactive, |it| it.advance(cx));
        self.progress
    }

    fn is_reportable(&self) -> bool {
        !matches!(self.progress, Progress::Inactive | Progress::Running)
    }

    fn has_error(&self) -> bool {
        matches!(self.progress, Progress::Failed | Progress::FailurePending)
    }

    fn is_complete(&self) -> bool {
        !matches!(self.progress, Progress::Running | Progress::FailurePending)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready_if(self.advance(cx) != Progress::Running)
    }

    /// Tells the program how the request went, and retires it if it is complete.
    fn report(&self, out: Ptr<Status>) -> Result {
        let Some(request) = self.request.as_ref().filter(|_| self.progress != Progress::Inactive)
        else {
            out.set_if_wanted(Status::EMPTY);
            return Ok(());
        };
        let Completion { status, result } = request.outcome(self.progress);
        out.report(status);
        if self.is_complete() {
            request.retire(self.handle)?;
        }
        result
    }
}

fn look_up(handle: Handle<Request>) -> Result<Option<Rc<Request>>> {
    (handle != Handle::NULL).then(|| handle.get()).transpose()
}

fn ready_if(is_ready: bool) -> Poll<()> {
    if is_ready { Poll::Ready(()) } else { Poll::Pending }
}

/// Ready with the first entry that is reportable, or with none if all are inactive.
fn poll_any(entries: &mut [Entry], cx: &mut Context<'_>) -> Poll<Option<usize>> {
    for (at, entry) in entries.iter_mut().enumerate() {
        if let Progress::Succeeded | Progress::Failed = entry.advance(cx) {
            return Poll::Ready(Some(at));
        }
    }
    let pending = entries.iter().position(Entry::is_reportable);
    ready_if(pending.is_some() || entries.iter().all(Entry::is_complete)).map(|()| pending)
}

fn advance_all(entries: &mut [Entry], cx: &mut Context<'_>) {
    for entry in entries.iter_mut().filter(|entry| !entry.is_complete()) {
        entry.advance(cx);
    }
}

/// An error ends the wait, since the peers of the other requests may have seen it too and given up.
fn poll_all(entries: &mut [Entry], cx: &mut Context<'_>) -> Poll<()> {
    advance_all(entries, cx);
    ready_if(entries.iter().all(Entry::is_complete) || entries.iter().any(Entry::has_error))
}

fn poll_some(entries: &mut [Entry], cx: &mut Context<'_>) -> Poll<()> {
    advance_all(entries, cx);
    ready_if(entries.iter().all(Entry::is_complete) || entries.iter().any(Entry::is_reportable))
}

fn report_any(
    entries: &[Entry],
    found: Option<usize>,
    index: Ptr<c_int>,
    status: Ptr<Status>,
) -> Result {
    index.set(found.map_or(UNDEFINED, |at| at as c_int))?;
    let Some(at) = found else {
        status.set_if_wanted(Status::EMPTY);
        return Ok(());
    };
    entries[at].report(status)
}

/// Reports several requests, each with its own error in its status.
fn report_each<'a>(entries: impl Iterator<Item = &'a Entry>, statuses: Ptr<Status>) -> Result {
    let mut first: Option<MpiError> = None;
    for (at, entry) in entries.enumerate() {
        let error = entry.report(statuses.at(at)).err();
        statuses.at(at).report_error(error.as_ref().map_or(0, |error| error.class().0));
        first = first.or(error.filter(|error| error.class() != Class::PENDING));
    }
    first.map_or(Ok(()), |error| Err(error.in_status()))
}

fn report_some(
    entries: &[Entry],
    count: Ptr<c_int>,
    indices: Ints,
    statuses: Ptr<Status>,
) -> Result {
    if entries.iter().all(|entry| entry.progress == Progress::Inactive) {
        return count.set(UNDEFINED);
    }
    let found = || entries.iter().zip(0..).filter(|(entry, _)| entry.is_reportable());
    count.set(found().count() as c_int)?;
    indices.fill(found().map(|(_, at)| at))?;
    report_each(found().map(|(entry, _)| entry), statuses)
}

exports!(
    fn MPI_Wait(request: Handles, status: Ptr<Status>) -> Result {
        let mut entry = Entry::new(request)?;
        wait(|cx| entry.poll(cx));
        entry.report(status)
    }

    fn MPI_Test(request: Handles, flag: Ptr<c_int>, status: Ptr<Status>) -> Result {
        let mut entry = Entry::new(request)?;
        let found = test(|cx| entry.poll(cx));
        flag.set(entry.is_complete().into())?;
        found.map_or(Ok(()), |()| entry.report(status))
    }

    fn MPI_Request_get_status(
        request: Handle<Request>,
        flag: Ptr<c_int>,
        status: Ptr<Status>,
    ) -> Result {
        let mut completion = Some(Completion::from(Ok(())));
        if let Some(request) = look_up(request)? {
            completion = test(|cx| match request.advance(cx) {
                Progress::Running | Progress::FailurePending => Poll::Pending,
                progress => Poll::Ready(request.outcome(progress)),
            });
        }
        flag.set(completion.is_some().into())?;
        completion.map_or(Ok(()), |completion| completion.report(status))
    }

    fn MPI_Waitany(
        count: c_int,
        requests: Handles,
        index: Ptr<c_int>,
        status: Ptr<Status>,
    ) -> Result {
        index.check()?;
        let mut entries = Entry::all(count, requests)?;
        let found = wait(|cx| poll_any(&mut entries, cx));
        report_any(&entries, found, index, status)
    }

    fn MPI_Testany(
        count: c_int,
        requests: Handles,
        index: Ptr<c_int>,
        flag: Ptr<c_int>,
        status: Ptr<Status>,
    ) -> Result {
        let mut entries = Entry::all(count, requests)?;
        let Some(found) = test(|cx| poll_any(&mut entries, cx)) else {
            return flag.set(0).and(index.set(UNDEFINED));
        };
        flag.set(found.is_none_or(|at| entries[at].is_complete()).into())?;
        report_any(&entries, found, index, status)
    }

    fn MPI_Waitall(count: c_int, requests: Handles, statuses: Ptr<Status>) -> Result {
        let mut entries = Entry::all(count, requests)?;
        wait(|cx| poll_all(&mut entries, cx));
        report_each(entries.iter(), statuses)
    }

    fn MPI_Testall(
        count: c_int,
        requests: Handles,
        flag: Ptr<c_int>,
        statuses: Ptr<Status>,
    ) -> Result {
        let mut entries = Entry::all(count, requests)?;
        let found = test(|cx| poll_all(&mut entries, cx));
        flag.set(entries.iter().all(Entry::is_complete).into())?;
        found.map_or(Ok(()), |()| report_each(entries.iter(), statuses))
    }

    fn MPI_Waitsome(
        count: c_int,
        requests: Handles,
        found: Ptr<c_int>,
        indices: Ints,
        statuses: Ptr<Status>,
    ) -> Result {
        let mut entries = Entry::all(count, requests)?;
        found.check().and(indices.check_array(entries.len()))?;
        wait(|cx| poll_some(&mut entries, cx));
        report_some(&entries, found, indices, statuses)
    }

    fn MPI_Testsome(
        count: c_int,
        requests: Handles,
        found: Ptr<c_int>,
        indices: Ints,
        statuses: Ptr<Status>,
    ) -> Result {
        let mut entries = Entry::all(count, requests)?;
        test(|cx| poll_some(&mut entries, cx));
        report_some(&entries, found, indices, statuses)
    }
);
