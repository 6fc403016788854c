//! Where a pane's boxes lie, from the server's answer and what the link has opened or folded.

use std::sync::Arc;

use fathom_wasm_viewer::axis::{Axis, RULER_HEIGHT};
use fathom_wasm_viewer::flame::{BoxPosition, Flame, ThreadSection};
use leptos::prelude::*;

use super::open_threads::OpenThreads;
use crate::api::Remote;
use crate::navigation::Navigation;
use crate::screens::timeline::Viewport;
use crate::widgets::{Point, Scroller};

/// Its methods read signals, so an effect that calls one follows zooming, scrolling and resizing.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The answer, with its trunks folded or its threads closed.
    pub flame: Memo<Option<Arc<Flame>>>,
    pub scroller: Scroller,
    /// The span of time on show, which only a flame chart has.
    pub viewport: Option<Viewport>,
}

impl Layout {
    pub fn new(
        navigation: Navigation,
        answer: Remote<Flame>,
        scroller: Scroller,
        viewport: Option<Viewport>,
    ) -> Layout {
        // An inverted graph begins with the hottest functions.
        let folds_trunks = navigation.select(|view| !view.shows_trunk && !view.is_inverted);
        let open_threads = navigation.select(OpenThreads::of);
        let arranged = move |_: Option<&Option<Arc<Flame>>>| {
            let answer = answer.value.get()?;
            if viewport.is_some() {
                let open_threads = open_threads.get();
                let mut chart = Flame::clone(&answer);
                let lead = answer.lead_thread();
                chart.set_open_threads(|id| open_threads.is_open(id, lead));
                Some(Arc::new(chart))
            } else if !answer.trunks.is_empty() && folds_trunks.get() {
                Some(Arc::new(answer.with_trunks_folded()))
            } else {
                Some(answer)
            }
        };
        Layout { flame: Memo::new_with_compare(arranged, |_, _| true), scroller, viewport }
    }

    pub fn with<T>(self, read: impl FnOnce(&Flame) -> Option<T>) -> Option<T> {
        read(&*self.flame.get()?)
    }

    pub fn is_chart(self) -> bool {
        self.viewport.is_some()
    }

    /// Where the boxes begin, under a chart's ruler.
    pub fn top(self) -> f64 {
        if self.is_chart() { RULER_HEIGHT } else { 0.0 }
    }

    /// A chart's is the timeline's. A graph's weight fills the width.
    pub fn axis(self) -> Axis {
        let width = self.scroller.area.get().width;
        match self.viewport {
            Some(viewport) => Axis::beside_names(viewport.shown.get(), width),
            None => Axis { view: self.with(|flame| Some(flame.extent)).unwrap_or_default(), left: 0.0, width },
        }
    }

    /// How far down the content a point of the pane is. None on the ruler and the scroll bar.
    fn content_y(self, point: Point) -> Option<f64> {
        let area = self.scroller.area.get();
        (point.y >= self.top() && point.x < area.width).then(|| point.y - self.top() + area.scroll)
    }

    pub fn box_at(self, point: Point) -> Option<BoxPosition> {
        self.with(|flame| flame.hit(self.axis(), point.x, self.content_y(point)?))
    }

    pub fn thread_at(self, point: Point) -> Option<ThreadSection> {
        self.with(|flame| flame.thread_at(self.content_y(point)?).cloned())
    }

    /// The bottom left corner of a box, in the window.
    pub fn corner_of(self, position: BoxPosition) -> Option<Point> {
        let bounds = self.scroller.element.get()?.get_bounding_client_rect();
        let axis = self.axis();
        let (start, strip) = self.with(|flame| Some((flame.get(position)?.start, flame.strip(position.row)?)))?;
        let y = self.top() + strip.y + strip.height - self.scroller.area.get().scroll;
        Some(Point { x: bounds.x() + axis.x(start).max(axis.left), y: bounds.y() + y.clamp(0.0, bounds.height()) })
    }
}
