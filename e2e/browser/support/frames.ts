// Times frames, for the benchmarks.

import type { Locator } from "@playwright/test";

const FRAMES = 240;

export type Gesture = "pan" | "zoom" | "scroll" | "hover" | "resize";

/** The main thread's time for each frame, from one step of the gesture on `canvas` until that has been painted. */
export function frameTimes(canvas: Locator, gesture: Gesture): Promise<number[]> {
  return canvas.evaluate(async (element, [gesture, frames]) => {
    const box = element.getBoundingClientRect();
    const place = { clientX: box.x + box.width * 0.6, clientY: box.y + 10, bubbles: true, cancelable: true };
    // Each goes back and forth, so that it stays among the tracks and times whose data has come.
    const sign = (frame: number, period: number): number => (frame % period < period / 2 ? 1 : -1);
    const first = element.parentElement?.querySelector(".track-list li")?.getBoundingClientRect();
    const edge = { ...place, clientX: box.x + 60, clientY: Math.floor(first?.bottom ?? 0) - 1 };
    if (gesture === "resize") {
      element.dispatchEvent(new PointerEvent("pointerdown", edge));
    }
    const steps: Record<Gesture, (frame: number) => Event> = {
      pan: (frame) => new WheelEvent("wheel", { ...place, deltaX: 8 * sign(frame, 120), shiftKey: true }),
      zoom: (frame) => new WheelEvent("wheel", { ...place, deltaY: -8 * sign(frame, 60) }),
      scroll: (frame) => {
        element.scrollTop += 7 * sign(frame, 32);
        return new Event("scroll");
      },
      // A third of the moves are over the names, where each repaints.
      hover: (frame) => {
        const clientX = box.x + box.width * (frame % 3 === 0 ? 0.05 : 0.3 + (frame % 60) / 100);
        return new PointerEvent("pointermove", { ...place, clientX, clientY: box.y + 50 + ((frame * 13) % (box.height - 50)) });
      },
      // A drag of the first track's edge. Each step moves all rows below it.
      resize: (frame) => new PointerEvent("pointermove", { ...place, clientY: edge.clientY + (frame % 30) }),
    };
    const times: number[] = [];
    for (let frame = 0; frame < frames; frame++) {
      await new Promise(requestAnimationFrame);
      const began = performance.now();
      element.dispatchEvent(steps[gesture](frame));
      // A message that is posted during a frame arrives after its paint.
      const { port1, port2 } = new MessageChannel();
      await new Promise((resolve) => {
        port1.onmessage = resolve;
        port2.postMessage(null);
      });
      times.push(performance.now() - began);
    }
    element.dispatchEvent(new PointerEvent("pointerup", place));
    return times;
  }, [gesture, FRAMES] as const);
}

export function quantiles(times: number[]): string {
  const sorted = [...times].sort((a, b) => a - b);
  const at = (share: number): string => (sorted[Math.floor(share * sorted.length)] ?? NaN).toFixed(1);
  return `${at(0.5)} ms, 95% under ${at(0.95)} ms`;
}
