//! Follows whose turn it is on each connection. A client that writes and then reads has made a *round trip*, and a
//! server that reads and then writes has made a *reply*.

use fathom_agent_trace::io::{Call, IoCall};
use fathom_core::{Pid, RunNs};
use rustc_hash::FxHashMap;

use super::names::Role;

/// A process that ends without closing leaves its entries behind, so all are dropped when there are this many.
const MAX_CONNECTIONS: usize = 100_000;

/// The first write of a request. `row` says which row it was added to.
pub struct Request<Row> {
    pub row: Row,
    pub sent: RunNs,
}

enum State<Row> {
    Asked(Request<Row>),
    Heard,
}

pub enum Turn<Row> {
    Answered(Request<Row>),
    Replied,
}

pub struct Turns<Row>(FxHashMap<(Pid, i32), State<Row>>);

impl<Row> Default for Turns<Row> {
    fn default() -> Turns<Row> {
        Turns(FxHashMap::default())
    }
}

impl<Row> Turns<Row> {
    /// The turn that a call ends, if any. `request` describes the call, in case it begins one.
    pub fn follow(&mut self, pid: Pid, role: Role, call: &IoCall, request: Request<Row>) -> Option<Turn<Row>> {
        let connection = (pid, call.descriptor);
        if call.call == Call::Close {
            self.0.remove(&connection);
        }
        let is_read = call.call.reads();
        if call.result <= 0 || !(is_read || call.call.writes()) {
            return None;
        }
        if self.0.len() >= MAX_CONNECTIONS {
            self.0.clear();
        }
        let begun = match (role, is_read) {
            (Role::Client, false) => State::Asked(request),
            (Role::Server, true) => State::Heard,
            _ => {
                return self.0.remove(&connection).map(|state| match state {
                    State::Asked(request) => Turn::Answered(request),
                    State::Heard => Turn::Replied,
                });
            }
        };
        self.0.entry(connection).or_insert(begun);
        None
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.0.retain(|(owner, _), _| *owner != pid);
    }

    /// The rows of the requests that await their answers.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.0.values_mut().filter_map(|state| match state {
            State::Asked(request) => Some(&mut request.row),
            State::Heard => None,
        })
    }
}
