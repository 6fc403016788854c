//! Findings about the objects whose waits left the most cores idle: lock convoys, starved queues, I/O and sleeps.
//!
//! An object is what a thread waits on, such as a mutex, a condition variable or a pipe.

use fathom_schemas::api::Finding;
use fathom_schemas::text::shorten;
use fathom_schemas::units::{counted, seconds, share};
use fathom_schemas::view::Page;
use fathom_schemas::waits::{GIL, Holder, WaitKind};

use super::context::{Context, NAME_CHARS, NOTABLE};
use crate::analyses::threading::buckets::{WeightedTime, merge_overlaps};
use crate::analyses::threading::classify::RuntimeWait;
use crate::analyses::threading::locks::{WaitGroup, group_waits, holders, main_callers};
use crate::analyses::threading::run::Threading;
use crate::analyses::threading::sites::ObjectId;
use crate::analyses::threading::usage::BucketUsage;

/// Takes the place of `NOTABLE` for waits for work or for a device, which are often intended.
const NOTABLE_IF_INTENDED: f64 = 0.2;
/// A thread that waits for work fewer times than this is waiting for a phase to end.
const STARVED_WAITS: i64 = 10;
/// With this many CPUs busy during the waits on a pipe, its other end is at work and sets the pace.
const PIPELINE_CPUS: f64 = 0.7;
const MAX_OBJECTS: usize = 3;
const STARVATION: &str = "starvation";

#[derive(Default)]
pub struct ObjectFindings {
    pub findings: Vec<Finding>,
    /// The objects on which threads wait for work that comes too slowly.
    pub starved: Vec<ObjectId>,
}

pub fn find(context: &Context) -> ObjectFindings {
    let threads = &context.threading.threads;
    let costliest = group_waits(context.selection, &context.window, |site| Some(site.object));
    let callers = main_callers(context.selection, &context.window);
    let mut found = ObjectFindings::default();
    for (object, group) in costliest.into_iter().take(MAX_OBJECTS) {
        let caller = callers.get(&object).copied().unwrap_or(threads.site_of(group.longest).caller.function);
        let Some((code, text)) = diagnose(context, object, &group, &context.function_name(caller)) else { continue };
        if code == STARVATION {
            found.starved.push(object);
        }
        let mut view = context.view(Page::Threading);
        view.lock = Some(threads.objects[object].clone());
        let saving_ns = largest_saving(context, object, group.cost.idle_ns);
        found.findings.push(context.finding(code, &text, saving_ns, "See who waits", &view));
    }
    found
}

/// The code and text of the finding about an object, if its waits are worth one.
fn diagnose(context: &Context, id: ObjectId, group: &WaitGroup, function: &str) -> Option<(&'static str, String)> {
    let threads = &context.threading.threads;
    let object = &threads.objects[id];
    let cost = group.cost;
    let who = counted(cost.threads.div_ceil(context.iterations as u32).into(), "thread");
    let name = shorten(&object.title(), NAME_CHARS);
    let idle = seconds(cost.idle_ns);
    let waited = format!(
        "{} in {}, as in {function}, and left cores idle for {idle}",
        seconds(cost.wait_ns),
        counted(cost.count, "wait")
    );
    let is_notable = context.reaches(cost.idle_ns, NOTABLE);
    let is_large = context.reaches(cost.idle_ns, NOTABLE_IF_INTENDED);
    let is_go_scheduler = threads.site_of(group.longest).runtime_wait == Some(RuntimeWait::NoGoroutine);
    Some(match object.kind {
        _ if object.name == GIL && is_notable => (
            "gil",
            format!(
                "Python runs one thread at a time: {who} queued on its GIL for {waited}. Use processes, or native code that releases it."
            ),
        ),
        _ if is_go_scheduler && is_large => (
            "no_goroutine",
            format!(
                "Go had no goroutine to run, which left cores idle for {idle}. Goroutines wait without their threads, so see Go's own block and mutex profiles for the cause."
            ),
        ),
        WaitKind::Mutex | WaitKind::RwLock if is_notable => {
            let holder = holders(&context.selection.profile, &context.window, &[id]).pop();
            let holder = holder.filter(|holder| *holder != Holder::Hidden).and_then(|holder| holder.text(NAME_CHARS));
            let held = holder.map(|holder| format!(" It is held in {holder}.")).unwrap_or_default();
            (
                "convoy",
                format!("A lock convoy: {who} queued on {name} for {waited}.{held} Hold it for less, or split it."),
            )
        }
        WaitKind::Condvar | WaitKind::Futex if is_large && cost.count >= STARVED_WAITS => (
            STARVATION,
            format!("Work comes too slowly: {who} waited on {name} for {waited}. Speed up the thread that signals it."),
        ),
        WaitKind::Io | WaitKind::Poll if is_large && !is_back_pressure(context, id) => (
            "io_bound",
            format!("Input and output hold it up: {who} waited on {name} for {waited}. Overlap that with work."),
        ),
        WaitKind::Sleep if is_large => {
            ("sleeping", format!("It sleeps: {who} slept for {waited}. Wait for the event itself."))
        }
        _ => return None,
    })
}

/// The time in which some thread waited on the object, weighted by `factor`.
fn time_with_waiters(context: &Context, object: ObjectId, factor: impl Fn(&BucketUsage) -> f32) -> i64 {
    let Threading { threads, usage, .. } = context.threading;
    let time = WeightedTime::new(usage.grid, |bucket| factor(&usage.buckets[bucket]));
    let waits = context.window.waits().filter(|(wait, _)| threads.site_of(wait).object == object);
    let ranges = waits.filter_map(|(wait, _)| wait.range().within(context.window.range)).collect();
    merge_overlaps(ranges).into_iter().map(|range| time.over(range)).sum()
}

/// The most time that ending the waits on an object could save. It saves time only while a core was free, and the work
/// still has to be done.
fn largest_saving(context: &Context, object: ObjectId, idle_ns: i64) -> i64 {
    let concurrency = &context.concurrency;
    let cpus = concurrency.usable_cpus;
    let held_up_ns = time_with_waiters(context, object, |usage| (cpus as f32 - usage.running).clamp(0.0, 1.0));
    let spare_ns = concurrency.observed_ns as f64 * (1.0 - concurrency.effective_cpus() / cpus);
    held_up_ns.min(idle_ns).min(spare_ns as i64)
}

/// Whether the object is a pipe whose other end was at work during the waits.
fn is_back_pressure(context: &Context, object: ObjectId) -> bool {
    if !context.threading.threads.objects[object].name.starts_with("pipe:") {
        return false;
    }
    let busy_ns = time_with_waiters(context, object, |usage| usage.runnable.min(1.0));
    share(busy_ns, time_with_waiters(context, object, |_| 1.0)) >= PIPELINE_CPUS
}
