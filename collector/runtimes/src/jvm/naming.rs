//! Gives a JVM's frames their locations in a run: methods, inlined methods, files and lines.

use fathom_core::{CodeQuery, Context, ManagedCode, SourcePlace, StackEntry};
use fathom_schemas::stored::Frame;
use fathom_unwind::{Cursor, ManagedFrame, ManagedStep, Memory};

use super::blob::{MODULE, Nmethod};
use super::frame::JavaFrame;
use super::methods::JavaMethod;
use super::names;
use super::sources::Sources;
use super::vm::Vm;

pub struct JavaCode {
    pub vm: Vm,
    pub sources: Sources,
    /// The samples in methods that have debug information only for their calls and safepoints.
    pub estimated_samples: u64,
}

impl ManagedCode for JavaCode {
    fn step(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> Option<ManagedStep> {
        self.vm.code.contains(cursor.address()).then(|| self.vm.step(cursor, stack))
    }

    fn locate(&mut self, query: &CodeQuery, frame: ManagedFrame, context: &mut Context) -> Option<StackEntry> {
        match frame.into() {
            JavaFrame::Interpreted { method, bytecode_index } => {
                let method = self.vm.method(method)?;
                let line = method.lines.line_at(bytecode_index);
                let place = SourcePlace { function: method.number, position: line.unwrap_or(0) };
                Some(StackEntry::shown(context.locate_interpreted(MODULE, place, || vec![self.row(&method, line)])))
            }
            JavaFrame::Compiled { blob, address } => {
                self.locate_compiled(blob, &CodeQuery { address, ..*query }, true, context)
            }
            JavaFrame::EnteringOrLeaving { blob, address } => {
                self.locate_compiled(blob, &CodeQuery { address, ..*query }, false, context)
            }
            JavaFrame::Stub { blob } => {
                let blob = self.vm.code.known(blob)?;
                let place = SourcePlace { function: blob.number, position: 0 };
                let row = || vec![Frame { function: blob.name.clone(), named: true, ..Frame::default() }];
                Some(StackEntry::hidden(context.locate_interpreted(MODULE, place, row)))
            }
        }
    }
}

impl JavaCode {
    fn locate_compiled(
        &mut self,
        blob: u64,
        query: &CodeQuery,
        is_in_body: bool,
        context: &mut Context,
    ) -> Option<StackEntry> {
        let blob = self.vm.code.known(blob).filter(|blob| blob.code.contains(&query.address))?;
        let nmethod = blob.nmethod.as_ref()?;
        let method = self.vm.method(nmethod.method)?;
        self.estimated_samples += u64::from(query.is_leaf && is_in_body && nmethod.has_only_safepoints);
        let rows = || {
            let inlined = if is_in_body { self.inlined_rows(nmethod, query.address) } else { None };
            let is_entering = query.address < blob.frame_complete;
            let line = if is_entering { method.lines.line_at(0) } else { method.lines.only_line() };
            inlined.unwrap_or_else(|| vec![self.row(&method, line)])
        };
        Some(StackEntry::shown(context.locate_compiled(query, &nmethod.machine_code, rows)))
    }

    /// The methods at `address`, innermost first.
    fn inlined_rows(&mut self, nmethod: &Nmethod, address: u64) -> Option<Vec<Frame>> {
        let mut rows = Vec::new();
        for scope in nmethod.scopes_after(address, self.vm.encoding, &self.vm.memory)? {
            let method = self.vm.method(scope.method)?;
            rows.push(self.row(&method, method.lines.line_at(scope.bytecode_index)));
        }
        Some(rows)
    }

    fn row(&mut self, method: &JavaMethod, line: Option<u32>) -> Frame {
        let class = &method.class;
        let find = || self.sources.find(class.source.as_deref()?, &class.name);
        Frame {
            function: format!("{}.{}", names::class(&class.name), method.name),
            named: true,
            file: class.found_source.get_or_init(find).clone().or_else(|| class.source.clone()),
            line,
            language: Some("java".to_owned()),
            parameters: Some(method.parameters.clone()),
            ..Frame::default()
        }
    }
}
