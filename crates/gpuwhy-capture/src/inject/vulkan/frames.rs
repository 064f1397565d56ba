//! The hooks of swapchains and of a queue's labels. A frame runs from the end of one present to the end of the next.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk;

use super::device::Device;
use super::list;
use super::log::{self, Call, Event, Range};
use super::resources::{Image, Resource};
use super::submits::SubmitInfo;
use crate::format::{CallClass, SpanKind, SubmissionKind, keys};
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::now_ns;
use crate::text;

const DEEPEST_LABELS: usize = 256;

pub struct OpenLabel {
    name: Arc<str>,
    thread: u64,
    start_ns: i64,
}

type Acquired = (vk::Result, Option<u32>);

/// # Safety
/// `image` is where the call put its answer.
unsafe fn acquired(result: vk::Result, image: *const u32) -> Acquired {
    // SAFETY: as the caller promises.
    (result, matches!(result, vk::Result::SUCCESS | vk::Result::SUBOPTIMAL_KHR).then(|| unsafe { *image }))
}

impl Device {
    /// Both versions wait for the GPU or the display once the program is far enough ahead. `call` gives the image.
    fn acquire(&self, name: &'static str, info: &vk::AcquireNextImageInfoKHR, call: impl FnOnce() -> Acquired) {
        let started = Call::blocking(self, name, CallClass::EventSync, None);
        let (result, image) = call();
        started.end(result);
        // An image comes back only after what its present waited for, and a program may rely on that.
        let order = &mut *lock(&self.order);
        if let Some(&drawn) = image.and_then(|image| order.presented.get(&(info.swapchain, image))) {
            order.binary.extend((info.semaphore != vk::Semaphore::null()).then_some((info.semaphore, drawn)));
            order.fences.extend((info.fence != vk::Fence::null()).then_some((info.fence, drawn)));
        }
    }

    /// # Safety
    /// `info` is valid.
    unsafe fn note_presented(&self, info: &vk::PresentInfoKHR) {
        let order = &mut *lock(&self.order);
        // SAFETY: as the caller promises.
        let (waits, chains, images) = unsafe {
            let (waits, count) = (list(info.p_wait_semaphores, info.wait_semaphore_count), info.swapchain_count);
            (waits, list(info.p_swapchains, count), list(info.p_image_indices, count))
        };
        if let Some(&drawn) = waits.iter().filter_map(|one| order.binary.get(one)).max() {
            order.presented.extend(chains.iter().zip(images).map(|(&chain, &image)| ((chain, image), drawn)));
        }
    }
}

hooks! { Frames, |device, next|
    fn vkCreateSwapchainKHR(
        _d: vk::Device, info: &vk::SwapchainCreateInfoKHR, _a: *const c_void, out: *mut vk::SwapchainKHR,
    ) -> vk::Result {
        if !next.succeeds() {
            return;
        }
        let (format, extent, layers) = (info.image_format, info.image_extent.into(), info.image_array_layers);
        let image = Image { format, extent, levels: 1, layers, is_presentable: true, is_disjoint: false };
        device.objects_mut().swapchains.insert(*out, (image, Vec::new()));
        let waits = matches!(info.present_mode, vk::PresentModeKHR::FIFO | vk::PresentModeKHR::FIFO_RELAXED);
        if let Some(recorder) = Recorder::existing() {
            lock(&recorder.facts).property(None, keys::VSYNC, if waits { "yes" } else { "no" });
        }
    }
    fn vkGetSwapchainImagesKHR(
        _d: vk::Device, swapchain: vk::SwapchainKHR, count: *mut u32, out: *mut vk::Image,
    ) -> vk::Result {
        let handles = if next.call().as_raw() >= 0 { list(out, *count) } else { &[] };
        let objects = &mut *device.objects_mut();
        let Some((image, known)) = objects.swapchains.get_mut(&swapchain) else { return };
        for &handle in handles.iter().skip(known.len()) {
            let resource = Resource::image(*image);
            let _ = resource.memory.set(vk::MemoryPropertyFlags::DEVICE_LOCAL);
            objects.images.insert(handle, resource);
            known.push(handle);
        }
    }
    fn vkDestroySwapchainKHR(_d: vk::Device, swapchain: vk::SwapchainKHR, _a: *const c_void) {
        lock(&device.order).presented.retain(|(own, _), _| *own != swapchain);
        let objects = &mut *device.objects_mut();
        let images = objects.swapchains.remove(&swapchain).into_iter().flat_map(|(_, images)| images);
        images.for_each(|image| drop(objects.images.remove(&image)));
    }
    fn vkAcquireNextImageKHR(
        _d: vk::Device, swapchain: vk::SwapchainKHR, _t: u64, semaphore: vk::Semaphore, fence: vk::Fence, out: *mut u32,
    ) -> vk::Result {
        let info = vk::AcquireNextImageInfoKHR { swapchain, semaphore, fence, ..Default::default() };
        device.acquire("vkAcquireNextImageKHR", &info, || acquired(next.call(), out));
    }
    fn vkAcquireNextImage2KHR(_d: vk::Device, info: &vk::AcquireNextImageInfoKHR, out: *mut u32) -> vk::Result {
        device.acquire("vkAcquireNextImage2KHR", info, || acquired(next.call(), out));
    }
    fn vkQueuePresentKHR(queue: vk::Queue, info: &vk::PresentInfoKHR) -> vk::Result {
        let mut call = Call::blocking(device, "vkQueuePresentKHR", CallClass::EventSync, None);
        let waits = list(info.p_wait_semaphores, info.wait_semaphore_count).iter().map(|&one| (one, 0)).collect();
        let given = SubmitInfo { kind: SubmissionKind::Present, waits, ..SubmitInfo::default() };
        device.note_presented(info);
        device.submit(&mut call, queue, vec![given], vk::Fence::null());
        let thread = call.thread;
        call.end(next.call());
        let end_ns = now_ns();
        let last_ns = lock(&device.order).last_present_ns.replace(end_ns);
        if let Some(start_ns) = last_ns {
            let (name, kind) = (keys::FRAME.into(), SpanKind::ProcessRange);
            log::push(Event::Range(Range { name, kind, thread, start_ns, end_ns }));
        }
    }

    fn vkQueueBeginDebugUtilsLabelEXT(queue: vk::Queue, label: &vk::DebugUtilsLabelEXT) {
        let label = OpenLabel { name: text(label.p_label_name).into(), thread: log::thread(), start_ns: now_ns() };
        if let Some(queue) = lock(&device.order).queue(queue).filter(|queue| queue.labels.len() < DEEPEST_LABELS) {
            queue.labels.push(label);
        }
    }
    fn vkQueueEndDebugUtilsLabelEXT(queue: vk::Queue) {
        let label = lock(&device.order).queue(queue).and_then(|queue| queue.labels.pop());
        if let Some(OpenLabel { name, thread, start_ns }) = label {
            let kind = if thread == log::thread() { SpanKind::Range } else { SpanKind::ProcessRange };
            log::push(Event::Range(Range { name, kind, thread, start_ns, end_ns: now_ns() }));
        }
    }
    fn vkQueueInsertDebugUtilsLabelEXT(_queue: vk::Queue, label: &vk::DebugUtilsLabelEXT) {
        let (name, time_ns) = (text(label.p_label_name).into(), now_ns());
        log::push(Event::Range(Range {
            name,
            kind: SpanKind::Mark,
            thread: log::thread(),
            start_ns: time_ns,
            end_ns: time_ns,
        }));
    }
}
