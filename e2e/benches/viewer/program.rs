//! The code of an imaginary large program: modules, functions, inlined frames and call stacks.

use fathom_schemas::stored::{Frame, Location, Module, Stack, module_kind};
use fathom_store::CodeTables;

use crate::random::Random;

const FUNCTIONS: usize = 40_000;
/// Small functions of the standard library, which appear only inlined.
const INLINED_FUNCTIONS: usize = 2_000;
/// The places in each function that call or are sampled.
const SITES: usize = 4;
const MODULES: [(&str, &str); 8] = [
    ("server", "/opt/shop/server"),
    ("libquery.so", "/opt/shop/libquery.so"),
    ("libstorage.so", "/opt/shop/libstorage.so"),
    ("libnet.so", "/opt/shop/libnet.so"),
    ("libcodec.so", "/opt/shop/libcodec.so"),
    ("libstdc++.so.6", "/usr/lib/libstdc++.so.6"),
    ("libc.so.6", "/usr/lib/libc.so.6"),
    ("libssl.so.3", "/usr/lib/libssl.so.3"),
];
const NAMESPACES: [&str; 7] = ["query", "storage", "net", "cache", "plan", "index", "auth"];
const TYPES: [&str; 6] = ["Table", "Cursor", "Session", "HashJoin<Row, std::less<Key>>", "Buffer", "Scheduler"];
const VERBS: [&str; 11] =
    ["parse", "read", "write", "merge", "probe", "flush", "visit", "encode", "lookup", "insert", "poll"];

pub struct Program {
    pub code: CodeTables,
    /// The stacks that samples end in.
    pub leaves: Vec<u32>,
}

impl Program {
    fn without_stacks(random: &mut Random) -> Program {
        let mut code = CodeTables::default();
        for (id, (name, path)) in (0..).zip(MODULES) {
            let name = name.into();
            let path = path.into();
            let kind = module_kind::FILE.into();
            code.modules.push(Module { id, name, path, kind, ..Module::default() });
        }
        for function in 0..FUNCTIONS {
            let module = if function == 0 { 0 } else { random.skewed(MODULES.len()) as u32 };
            let namespace = NAMESPACES[function % NAMESPACES.len()];
            let name = match function {
                0 => "main".to_owned(),
                _ => format!("shop::{namespace}::{}::{}_{function}", TYPES[function % 6], VERBS[function % 11]),
            };
            for site in 0..SITES {
                let location = code.locations.len() as u32;
                code.locations.push(Location { id: location, module, address: 0x1000 + 64 * u64::from(location) });
                let inlined = [0, 0, 0, 0, 0, 1, 1, 2][random.below(8)];
                code.frames.extend((0..=inlined).map(|depth| {
                    let (function, file) = if depth < inlined {
                        let helper = random.skewed(INLINED_FUNCTIONS);
                        (format!("std::vector<Item{helper}>::size"), "/usr/include/c++/vector".to_owned())
                    } else {
                        (name.clone(), format!("/src/{namespace}/part{}.cc", function % 900))
                    };
                    Frame {
                        location,
                        depth,
                        function,
                        named: true,
                        file: Some(file),
                        line: Some(10 + 7 * site as u32),
                        inlined: depth < inlined,
                        language: Some("c++".into()),
                        ..Frame::default()
                    }
                }));
            }
        }
        Program { code, leaves: Vec::new() }
    }

    fn call(&mut self, parent: Option<u32>, location: usize) -> u32 {
        let id = self.code.stacks.len() as u32;
        self.code.stacks.push(Stack { id, parent, location: location as u32 });
        id
    }

    /// Stacks 50 to 70 frames deep before inlining. Each branches off an earlier one about 10 frames from its end.
    pub fn branching(stacks: usize, random: &mut Random) -> Program {
        let mut program = Program::without_stacks(random);
        let main = program.call(None, 0);
        while program.leaves.len() < stacks {
            let known = program.leaves.get(random.below(program.leaves.len())).copied().unwrap_or(main);
            let path: Vec<u32> =
                std::iter::successors(Some(known), |&id| program.code.stacks[id as usize].parent).collect();
            let depth = 50 + random.below(21);
            let own_frames = 1 + random.skewed(depth - 1).min(random.below(2 * depth));
            let shared = (depth - own_frames).min(path.len());
            let mut leaf = path[path.len() - shared];
            for _ in shared..depth {
                let function = 1 + random.skewed(FUNCTIONS - 1);
                leaf = program.call(Some(leaf), function * SITES + random.below(SITES));
            }
            program.leaves.push(leaf);
        }
        program
    }

    /// Two functions that call each other until the stack is `depth` deep, sampled all the way down.
    pub fn recursive(depth: usize, random: &mut Random) -> Program {
        let mut program = Program::without_stacks(random);
        let without_inlining: Vec<usize> = (1..FUNCTIONS)
            .map(|function| function * SITES)
            .filter(|&location| program.code.frames_at(location as u32).len() == 1)
            .take(2)
            .collect();
        let mut stack = program.call(None, 0);
        for level in 2..=depth {
            stack = program.call(Some(stack), without_inlining[level % 2]);
            if level % 50 == 0 {
                program.leaves.push(stack);
            }
        }
        program.leaves.reverse();
        program
    }
}
