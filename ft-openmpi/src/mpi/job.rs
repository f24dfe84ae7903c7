//! The calls that concern the whole job: start, spawn, look-ups of names, and finalize.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};

use super::abort::{ABORTED, exit, to_c};
use super::comm::{MAX_TEXT, Mpi, count_of, to_string};
use crate::library::{Code, Handle, Raw};
use crate::workarounds::pmix_lookup::with_reminders;

const THREAD_SERIALIZED: c_int = 2;
/// The key of the attribute `MPI_FT`.
const FAULT_TOLERANCE: c_int = 12;

/// One child of a spawn.
#[derive(Debug)]
pub struct Command {
    pub program: CString,
    pub args: Vec<CString>,
    pub info: Vec<(&'static CStr, CString)>,
}

impl Mpi {
    pub fn initialize(&self) -> Result<(), String> {
        let mut level = 0;
        match call!(self, MPI_Init_thread(null_mut(), null_mut(), THREAD_SERIALIZED, &mut level)) {
            Err(Code(code)) => Err(format!("MPI_Init_thread failed with code {code}")),
            Ok(()) if level < THREAD_SERIALIZED => Err("Open MPI allows only one thread".into()),
            Ok(()) => {
                self.return_errors(Handle(self.symbols.comm_self));
                Ok(())
            }
        }
    }

    /// Whether the job was started with `--with-ft ulfm`. If not, the MPIX calls do nothing.
    pub fn survives_failures(&self) -> bool {
        let (mut value, mut found) = (null::<c_int>(), 0);
        let out = (&raw mut value).cast::<c_void>();
        must!(self, MPI_Comm_get_attr(self.symbols.world, FAULT_TOLERANCE, out, &mut found));
        // SAFETY: the value of a predefined attribute points to an integer in the library.
        found != 0 && unsafe { *value } != 0
    }

    pub fn finalize(&self) {
        must!(self, MPI_Finalize());
    }

    pub fn host_name(&self) -> String {
        let (mut name, mut len) = ([0; MAX_TEXT], 0);
        must!(self, MPI_Get_processor_name(name.as_mut_ptr(), &mut len));
        to_string(&name)
    }

    /// The intercommunicator to the processes that spawned this one.
    pub fn parents(&self) -> Option<Handle> {
        self.made(ask!(self, MPI_Comm_get_parent()))
    }

    /// Starts the `children` of `root`, and blocks until they have initialized.
    pub fn spawn(&self, comm: Handle, root: usize, children: &[Command]) -> Result<Handle, Code> {
        let programs: Vec<_> = children.iter().map(|child| child.program.as_ptr()).collect();
        let list = |it: &Command| it.args.iter().map(|arg| arg.as_ptr()).chain([null()]).collect();
        let lists: Vec<Vec<_>> = children.iter().map(list).collect();
        let args: Vec<_> = lists.iter().map(|list| list.as_ptr()).collect();
        let infos: Vec<_> = children.iter().map(|child| self.job().info(&child.info)).collect();
        let (counts, mut bridge) = (vec![1; children.len()], Handle(Raw::default()));
        let outcome = call!(
            self,
            MPI_Comm_spawn_multiple(
                count_of(children),
                programs.as_ptr(),
                args.as_ptr(),
                counts.as_ptr(),
                infos.as_ptr(),
                root as c_int,
                comm.0,
                &mut bridge.0,
                null_mut()
            )
        );
        for mut info in infos {
            must!(self, MPI_Info_free(&mut info));
        }
        outcome.map(|()| self.return_errors(bridge))
    }

    /// A name to which other processes can connect.
    pub fn open_port(&self) -> String {
        let (mut info, mut port) = (self.job().info(&[]), [0; MAX_TEXT]);
        must!(self, MPI_Open_port(info, port.as_mut_ptr()));
        must!(self, MPI_Info_free(&mut info));
        to_string(&port)
    }

    /// Blocks until a group has connected to the `port` of `root`.
    pub fn accept(&self, comm: Handle, root: usize, port: &str) -> Result<Handle, Code> {
        let (port, mut info, mut bridge) = (to_c(port), self.job().info(&[]), Raw::default());
        let outcome =
            call!(self, MPI_Comm_accept(port.as_ptr(), info, root as c_int, comm.0, &mut bridge));
        must!(self, MPI_Info_free(&mut info));
        outcome.map(|()| self.return_errors(Handle(bridge)))
    }

    /// Opens a connection from each child to each parent, which are the first `parents` ranks.
    ///
    /// `mpirun` tells of a death only those that were started with the victim. The rest find out
    /// when their connection to it breaks, and so never if they have none.
    pub fn connect_children(&self, merged: Handle, parents: usize) -> Result<(), Code> {
        let ((rank, size), byte, mut status) =
            (self.rank_and_size(merged), self.symbols.byte, Default::default());
        let greet = |to| call!(self, MPI_Send(null(), 0, byte, to as c_int, 0, merged.0));
        let hear = |from| {
            call!(self, MPI_Recv(null_mut(), 0, byte, from as c_int, 0, merged.0, &mut status))
        };
        if rank < parents {
            (parents..size).try_for_each(hear)
        } else {
            (0..parents).try_for_each(greet)
        }
    }

    /// The value that any process of the job, dead or alive, has published under `name`.
    pub fn look_up(&self, name: &str) -> Option<String> {
        let (name, mut value) = (to_c(name), [0; MAX_TEXT]);
        let mut info = self.job().info(&[]);
        let look_up = || call!(self, MPI_Lookup_name(name.as_ptr(), info, value.as_mut_ptr()));
        let outcome = self.without_handlers(|| with_reminders(look_up));
        must!(self, MPI_Info_free(&mut info));
        match outcome {
            Ok(()) => Some(to_string(&value)),
            Err(Code::NAME) => None,
            Err(code) => self.fatal("MPI_Lookup_name", code),
        }
    }

    /// Makes sure that `name` is published, by this process or a quicker one.
    pub fn publish(&self, name: &str) {
        if let Err(code) = self.without_handlers(|| self.job().publish(name, "yes"))
            && self.look_up(name).is_none()
        {
            self.fatal("MPI_Publish_name", code);
        }
    }

    /// Makes a call whose error is expected, and must not reach a C program's handlers.
    fn without_handlers<T>(&self, call: impl FnOnce() -> T) -> T {
        let handlers = [self.symbols.world, self.symbols.comm_self].map(|comm| {
            let handler = ask!(self, MPI_Comm_get_errhandler(comm));
            (self.return_errors(Handle(comm)), handler)
        });
        let outcome = call();
        for (comm, mut handler) in handlers {
            must!(self, MPI_Comm_set_errhandler(comm.0, handler));
            must!(self, MPI_Errhandler_free(&mut handler));
        }
        outcome
    }

    /// Exits, if another process has aborted the job.
    pub fn follow_abort(&self) {
        if let Some(code) = self.look_up(ABORTED) {
            exit(code.parse().unwrap_or(1));
        }
    }
}
