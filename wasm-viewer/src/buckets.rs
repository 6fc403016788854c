//! Values of several tracks over a span of time, as the server sends them: in buckets of equal length.

use fathom_schemas::api::{Bulk, Level, TrackId};
use fathom_schemas::waits::State;

use crate::axis::Axis;
use crate::scene::{Rect, Strip};

/// The sampled event's rate, or a counter's value, in each bucket.
pub type TrackLevels = TrackBuckets<Level>;
/// What a track's threads did in each bucket.
pub type TrackStates = TrackBuckets<State>;

#[derive(Clone, Debug, Default)]
pub struct TrackBuckets<R> {
    pub tracks: Vec<TrackId>,
    /// All buckets of the first track, then all of the second, and so on.
    pub reply: Bulk<R>,
}

impl<R> TrackBuckets<R> {
    pub fn of_track(&self, track: TrackId) -> Option<&[R]> {
        let position = self.tracks.iter().position(|sent| *sent == track)?;
        let buckets_per_track = (self.reply.rows.len() / self.tracks.len()).max(1);
        self.reply.rows.chunks(buckets_per_track).nth(position)
    }

    /// The track's bucket at a moment.
    pub fn at(&self, track: TrackId, time_ns: i64) -> Option<&R> {
        let buckets = self.of_track(track)?;
        let span = self.reply.header.span;
        if !span.contains(time_ns) {
            return None;
        }
        let share = (time_ns - span.start_ns) as f64 / span.length_ns() as f64;
        buckets.get((share * buckets.len() as f64) as usize)
    }

    /// The track's buckets that fall on the axis, and the rectangle that they fill.
    /// They are placed by their own span, so that panning need not wait for the server.
    pub fn visible(&self, track: TrackId, axis: Axis, strip: Strip) -> Option<(&[R], Rect)> {
        let buckets = self.of_track(track)?;
        let span = self.reply.header.span;
        let left = axis.x(span.start_ns);
        let bucket_width = (axis.x(span.end_ns) - left) / buckets.len() as f64;
        let bucket_at = |x: f64| (((x - left) / bucket_width).round().max(0.0) as usize).min(buckets.len());
        let first = bucket_at(axis.left);
        let end = bucket_at(axis.right());
        let rect =
            Rect::new(left + first as f64 * bucket_width, strip.y, (end - first) as f64 * bucket_width, strip.height);
        Some((&buckets[first..end], rect.clipped(axis.left, axis.right())?))
    }
}
