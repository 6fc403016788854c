//! The rows of a comparison, each with its value in every iteration.

use fathom_schemas::api::Label;
use fathom_schemas::compare::Subject;
use fathom_schemas::stored::Source;
use fathom_schemas::text::file_name;
use fathom_schemas::waits::WaitKind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::{Matcher, plain_module, same_files};
use super::statistics::Series;
use crate::Result;
use crate::analysis::{UNSAMPLED_KERNEL, function_weights, line_weights, threading, unsampled_kernel_ns};
use crate::profile::Selection;

/// A label, and a detail.
type Heading = (Label, String);

/// What one iteration has of one row. Rows are matched by function and text.
struct Entry {
    key: (u32, String),
    heading: Heading,
    weight: i64,
    /// For waits, how many there were.
    count: i64,
}

/// The source files that the two sides have kept.
#[derive(Default)]
struct Texts {
    /// For each side, the lines of each file.
    lines: [FxHashMap<String, Vec<String>>; 2],
    /// For each side, the files that the other has too.
    shared: [FxHashSet<String>; 2],
}

impl Texts {
    fn of(sides: [&Selection; 2]) -> Result<Texts> {
        let split = |source: Source| (source.file, source.text.lines().map(|line| line.trim().to_owned()).collect());
        let read =
            |side: &Selection| side.profile.snapshot.published_rows().map(|rows| rows.into_iter().map(split).collect());
        let lines: [FxHashMap<String, Vec<String>>; 2] = [read(sides[0])?, read(sides[1])?];
        let same = same_files(lines.each_ref().map(|side| side.keys().map(String::as_str).collect()));
        let (new, base) = same.into_iter().map(|(new, base)| (new.to_owned(), base.to_owned())).unzip();
        Ok(Texts { lines, shared: [base, new] })
    }
}

fn entries(subject: Subject, part: &Selection, side: usize, matcher: &Matcher, texts: &Texts) -> Result<Vec<Entry>> {
    let of_function = |function: u32, text: String, detail: String, weight| {
        let id = matcher.ids[side][function as usize];
        Entry { key: (id, text), heading: (matcher.functions.get(id).label.clone(), detail), weight, count: 0 }
    };
    let of_group = |name: String, weight, count| Entry {
        heading: (Label { name: name.clone(), ..Label::default() }, String::new()),
        key: (0, name),
        weight,
        count,
    };
    let functions = || function_weights(part).into_iter();
    let mut entries: Vec<Entry> = match subject {
        Subject::Function => {
            functions().map(|found| of_function(found.function, String::new(), String::new(), found.own)).collect()
        }
        Subject::Total => {
            functions().map(|found| of_function(found.function, String::new(), String::new(), found.total)).collect()
        }
        Subject::Module => functions()
            .map(|found| {
                of_group(
                    plain_module(&part.profile.functions.get(found.function).label.module).to_owned(),
                    found.own,
                    0,
                )
            })
            .collect(),
        Subject::Line => {
            let entry = |((function, file, line), weight): ((u32, Option<&String>, Option<u32>), i64)| {
                let (path, line) = (file.map_or("", String::as_str), line.unwrap_or(0) as usize);
                let file = file_name(path);
                let text = texts.lines[side]
                    .get(path)
                    .and_then(|lines| lines.get(line.checked_sub(1)?))
                    .cloned()
                    .unwrap_or_default();
                let place =
                    if file.is_empty() || line == 0 { "[no line]".to_owned() } else { format!("{file}:{line}") };
                // An edit moves the lines below it, so they are matched by their text where both sides have that.
                let key =
                    if !text.is_empty() && texts.shared[side].contains(path) { text.clone() } else { place.clone() };
                of_function(function, key, format!("{place}  {text}").trim_end().to_owned(), weight)
            };
            line_weights(part).into_iter().map(entry).collect()
        }
        Subject::Lock => {
            let entry = |lock: fathom_schemas::waits::Lock| {
                // Addresses, thread ids and socket numbers change from run to run.
                let name = &lock.object.name;
                let is_passing = name.is_empty()
                    || name.starts_with("0x")
                    || name.ends_with(']')
                    || lock.object.kind == WaitKind::Join;
                let name = if is_passing { format!("in {}", lock.function) } else { name.clone() };
                of_group(format!("{} {name}", lock.object.kind.name()), lock.cost.wait_ns, lock.cost.count)
            };
            return Ok(threading::locks(part, usize::MAX)?.rows.into_iter().map(entry).collect());
        }
    };
    entries.push(of_group(UNSAMPLED_KERNEL.to_owned(), unsampled_kernel_ns(part), 0));
    Ok(entries)
}

/// `parts` are the iterations of each side.
pub fn measure(
    subject: Subject,
    matcher: &Matcher,
    parts: &[Vec<Selection>; 2],
    quantum: f64,
) -> Result<(Vec<Heading>, Vec<Series>)> {
    let has_lines = |side: &&Selection| side.profile.code.frames.iter().any(|frame| frame.line.is_some());
    if let Some(side) =
        [&parts[0][0], &parts[1][0]].into_iter().find(|side| subject == Subject::Line && !has_lines(side))
    {
        return Err(format!("run {} has no lines. Compare by function", side.profile.snapshot.run.id()).into());
    }
    let texts = if subject == Subject::Line { Texts::of([&parts[0][0], &parts[1][0]])? } else { Texts::default() };
    let empty = Series { values: parts.each_ref().map(|side| vec![0.0; side.len()]), quantum };
    let (mut places, mut headings, mut rows) = (FxHashMap::default(), Vec::new(), Vec::new());
    // The new side is first, so that a row that both have gets its heading.
    for (side, (index, part)) in
        [1, 0].into_iter().flat_map(|side| parts[side].iter().enumerate().map(move |part| (side, part)))
    {
        for Entry { key, heading, weight, count } in
            entries(subject, part, side, matcher, &texts)?.into_iter().filter(|entry| entry.weight != 0)
        {
            let place = *places.entry(key).or_insert_with(|| {
                headings.push(heading);
                rows.push((empty.clone(), 0));
                rows.len() - 1
            });
            rows[place].0.values[side][index] += weight as f64;
            rows[place].1 += count;
        }
    }
    // Waits are measured and not sampled, so a few long ones are enough.
    let finish = |(row, waits): (Series, i64)| match waits {
        0 => row,
        _ => Series { quantum: (row.values.iter().flatten().sum::<f64>() / waits as f64).clamp(1.0, quantum), ..row },
    };
    Ok((headings, rows.into_iter().map(finish).collect()))
}
