//! Follows the objects that commands refer to, from their creation on.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ash::vk::{self, Handle};
use rustc_hash::FxHashMap;

use super::aliases::Bindings;
use super::descriptors::Descriptors;
use super::device::Device;
use super::list;
use super::recording::Buffer;
use super::resources::{Image, Resource, Touch};
use crate::format::{Access, LabelKind};
use crate::inject::lock;
use crate::inject::recorder::Recorder;
use crate::text;

#[derive(Default)]
pub struct Objects {
    memory: FxHashMap<vk::DeviceMemory, (vk::MemoryPropertyFlags, Mutex<Bindings>)>,
    pub buffers: FxHashMap<vk::Buffer, Arc<Resource>>,
    pub images: FxHashMap<vk::Image, Arc<Resource>>,
    pub buffer_views: FxHashMap<vk::BufferView, Touch>,
    pub image_views: FxHashMap<vk::ImageView, Arc<[Touch]>>,
    pub framebuffers: FxHashMap<vk::Framebuffer, Vec<vk::ImageView>>,
    pub swapchains: FxHashMap<vk::SwapchainKHR, (Image, Vec<vk::Image>)>,
    pub pipeline_names: FxHashMap<vk::Pipeline, Arc<str>>,
    pub descriptors: Descriptors,
    /// The family of each pool whose command buffers can be timed.
    pub timed_pools: FxHashMap<vk::CommandPool, u32>,
    pub command_buffers: FxHashMap<vk::CommandBuffer, (vk::CommandPool, Arc<Mutex<Buffer>>)>,
}

impl Objects {
    fn bind(&self, resource: Option<&Arc<Resource>>, memory: vk::DeviceMemory, place: Option<(u64, u64)>) {
        if let Some((resource, (flags, bindings))) = resource.zip(self.memory.get(&memory)) {
            let _ = resource.memory.set(*flags);
            place.inspect(|&(offset, bytes)| lock(bindings).bind(resource, offset, bytes));
        }
    }

    pub fn bind_sparse(&self, resource: Option<&Arc<Resource>>, memory: Option<vk::DeviceMemory>) {
        memory.into_iter().for_each(|memory| self.bind(resource, memory, None));
    }
}

fn bind_buffer(device: &Device, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) {
    let objects = device.objects();
    let resource = objects.buffers.get(&buffer);
    objects.bind(resource, memory, resource.map(|resource| (offset, resource.size)));
}

fn bind_image(device: &Device, image: vk::Image, memory: vk::DeviceMemory, offset: u64) {
    let objects = device.objects();
    let resource = objects.images.get(&image);
    // A swapchain's image is bound to no memory, and the size of one with separate planes may not be asked for.
    let has_size = !memory.is_null() && resource.and_then(|it| it.image).is_some_and(|image| !image.is_disjoint);
    let place = device.find(c"vkGetImageMemoryRequirements").filter(|_| has_size).map(|function| {
        let mut needs = vk::MemoryRequirements::default();
        // SAFETY: the function has that type, and the program is binding the image, so it lives.
        unsafe {
            let ask: vk::PFN_vkGetImageMemoryRequirements = std::mem::transmute_copy(&function);
            ask(device.handle, image, &mut needs);
        }
        (offset, needs.size)
    });
    objects.bind(resource, memory, place);
}

type Allocator = *const c_void;

hooks! { Objects, |device, next|
    fn vkAllocateMemory(
        _d: vk::Device, info: &vk::MemoryAllocateInfo, _a: Allocator, out: *mut vk::DeviceMemory,
    ) -> vk::Result {
        if let Some(&flags) = device.gpu.memory_types.get(info.memory_type_index as usize).filter(|_| next.succeeds()) {
            device.objects_mut().memory.insert(*out, (flags, Mutex::default()));
        }
    }
    fn vkFreeMemory(_d: vk::Device, memory: vk::DeviceMemory, _a: Allocator) {
        device.objects_mut().memory.remove(&memory);
    }
    fn vkCreateBuffer(_d: vk::Device, info: &vk::BufferCreateInfo, _a: Allocator, out: *mut vk::Buffer) -> vk::Result {
        if next.succeeds() {
            let buffer = Resource::buffer(info.size);
            buffer.is_aliased.store(info.flags.contains(vk::BufferCreateFlags::SPARSE_ALIASED), Relaxed);
            device.objects_mut().buffers.insert(*out, buffer);
        }
    }
    fn vkDestroyBuffer(_d: vk::Device, buffer: vk::Buffer, _a: Allocator) {
        device.objects_mut().buffers.remove(&buffer).inspect(|gone| gone.is_destroyed.store(true, Relaxed));
    }
    fn vkCreateImage(_d: vk::Device, info: &vk::ImageCreateInfo, _a: Allocator, out: *mut vk::Image) -> vk::Result {
        let vk::ImageCreateInfo { format, extent, mip_levels: levels, array_layers: layers, .. } = *info;
        if next.succeeds() {
            let is_disjoint = info.flags.contains(vk::ImageCreateFlags::DISJOINT);
            let image = Resource::image(Image { format, extent, levels, layers, is_presentable: false, is_disjoint });
            image.is_aliased.store(info.flags.contains(vk::ImageCreateFlags::SPARSE_ALIASED), Relaxed);
            device.objects_mut().images.insert(*out, image);
        }
    }
    fn vkDestroyImage(_d: vk::Device, image: vk::Image, _a: Allocator) {
        device.objects_mut().images.remove(&image).inspect(|gone| gone.is_destroyed.store(true, Relaxed));
    }
    fn vkBindBufferMemory(_d: vk::Device, buffer: vk::Buffer, memory: vk::DeviceMemory, offset: u64) -> vk::Result {
        bind_buffer(device, buffer, memory, offset);
    }
    fn vkBindImageMemory(_d: vk::Device, image: vk::Image, memory: vk::DeviceMemory, offset: u64) -> vk::Result {
        if next.succeeds() {
            bind_image(device, image, memory, offset);
        }
    }
    fn vkBindBufferMemory2 | vkBindBufferMemory2KHR(
        _d: vk::Device, count: u32, infos: *const vk::BindBufferMemoryInfo,
    ) -> vk::Result {
        list(infos, count).iter().for_each(|info| bind_buffer(device, info.buffer, info.memory, info.memory_offset));
    }
    fn vkBindImageMemory2 | vkBindImageMemory2KHR(
        _d: vk::Device, count: u32, infos: *const vk::BindImageMemoryInfo,
    ) -> vk::Result {
        if next.succeeds() {
            list(infos, count).iter().for_each(|info| bind_image(device, info.image, info.memory, info.memory_offset));
        }
    }
    fn vkGetBufferDeviceAddress | vkGetBufferDeviceAddressKHR | vkGetBufferDeviceAddressEXT(
        _d: vk::Device, _info: *const c_void,
    ) -> u64 {
        device.uses_addresses.store(true, Relaxed);
    }

    fn vkCreateBufferView(
        _d: vk::Device, info: &vk::BufferViewCreateInfo, _a: Allocator, out: *mut vk::BufferView,
    ) -> vk::Result {
        let part =
            device.objects().buffers.get(&info.buffer).map(|all| all.part(Access::Reads, info.offset, info.range));
        if let Some(part) = part.filter(|_| next.succeeds()) {
            device.objects_mut().buffer_views.insert(*out, part);
        }
    }
    fn vkDestroyBufferView(_d: vk::Device, view: vk::BufferView, _a: Allocator) {
        device.objects_mut().buffer_views.remove(&view);
    }
    fn vkCreateImageView(
        _d: vk::Device, info: &vk::ImageViewCreateInfo, _a: Allocator, out: *mut vk::ImageView,
    ) -> vk::Result {
        let image = device.objects().images.get(&info.image).cloned();
        if let Some(image) = image.filter(|_| next.succeeds()) {
            let parts = image.subresources(Access::Reads, &info.subresource_range);
            device.objects_mut().image_views.insert(*out, parts.into());
        }
    }
    fn vkDestroyImageView(_d: vk::Device, view: vk::ImageView, _a: Allocator) {
        device.objects_mut().image_views.remove(&view);
    }
    fn vkCreateFramebuffer(
        _d: vk::Device, info: &vk::FramebufferCreateInfo, _a: Allocator, out: *mut vk::Framebuffer,
    ) -> vk::Result {
        if next.succeeds() && !info.flags.contains(vk::FramebufferCreateFlags::IMAGELESS) {
            device.objects_mut().framebuffers.insert(*out, list(info.p_attachments, info.attachment_count).to_vec());
        }
    }
    fn vkDestroyFramebuffer(_d: vk::Device, framebuffer: vk::Framebuffer, _a: Allocator) {
        device.objects_mut().framebuffers.remove(&framebuffer);
    }
    fn vkDestroyPipeline(_d: vk::Device, pipeline: vk::Pipeline, _a: Allocator) {
        device.objects_mut().pipeline_names.remove(&pipeline);
    }

    fn vkSetDebugUtilsObjectNameEXT(_d: vk::Device, info: &vk::DebugUtilsObjectNameInfoEXT) -> vk::Result {
        let (name, handle): (Arc<str>, _) = (text(info.p_object_name).into(), info.object_handle);
        let rename = |resource: &Arc<Resource>| {
            *lock(&resource.name) = name.clone();
            resource.is_written_out.store(false, Relaxed);
        };
        match info.object_type {
            vk::ObjectType::BUFFER => {
                device.objects().buffers.get(&Handle::from_raw(handle)).into_iter().for_each(rename)
            }
            vk::ObjectType::IMAGE => {
                device.objects().images.get(&Handle::from_raw(handle)).into_iter().for_each(rename)
            }
            vk::ObjectType::PIPELINE => _ = device.objects_mut().pipeline_names.insert(Handle::from_raw(handle), name),
            vk::ObjectType::QUEUE => {
                let stream = lock(&device.order).queue(Handle::from_raw(handle)).map(|queue| queue.stream);
                if let Some((recorder, stream)) = Recorder::existing().zip(stream) {
                    lock(&recorder.facts).label(LabelKind::Stream, device.number, stream, &name);
                }
            }
            _ => {}
        }
    }
}
