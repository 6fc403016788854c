//! The ids of a run's rows. Stored rows and replies have plain integers, which are wrapped where the model reads them.

pub use fathom_calls::{FunctionId, NodeId, StackId};

fathom_calls::id_types! {
    /// A row of the threads table. It is not the kernel's tid, which an exec keeps and a later thread may reuse.
    pub struct ThreadId;

    /// A row of the processes table. It is not the kernel's pid.
    pub struct ProcessId;

    /// A row of the locations table: an address in a module.
    pub struct LocationId;

    /// A row of the frames table: one of the functions at a location, which has several where code is inlined.
    pub struct FrameId;

    /// A row of the sites table: the stack, call and object of a wait.
    pub struct SiteId;

    /// An entry of `Annotations::names`: the name or the domain of a task, a frame or GPU work.
    pub struct NameId;

    /// A stack's dense index among those that one `Samples` has. `Samples::stack_of` gives its `StackId`.
    pub struct StackIndex;
}
