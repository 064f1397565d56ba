//! A Vulkan layer. The loader finds it through a manifest that `gpuwhy run --trace vulkan` writes.
//!
//! While the program records a command buffer, [`commands`], [`copies`] and [`passes`] put timestamps around each
//! dispatch, copy and render pass, and note what it uses. [`submits`] and [`waits`] follow which submission waits for
//! which. The timestamps are read on the program's own threads, once one of its waits has shown that they are ready:
//! the layer adds no wait, and never calls a driver that may be shutting down.

#[macro_use]
mod hooks;

mod aliases;
mod commands;
mod copies;
mod creation;
mod descriptors;
mod device;
mod features;
mod formats;
mod frames;
mod log;
mod objects;
mod order;
mod passes;
mod recording;
mod resources;
mod submits;
mod timestamps;
mod waits;

use std::ffi::{CStr, c_char, c_void};

use ash::vk;

pub use log::VulkanBackend;

/// What the loader and a layer tell each other first.
#[repr(C)]
struct Negotiation {
    kind: u32,
    next: *mut c_void,
    version: u32,
    instance_function: Option<vk::PFN_vkGetInstanceProcAddr>,
    device_function: Option<vk::PFN_vkGetDeviceProcAddr>,
    physical_device_function: *const c_void,
}

#[unsafe(no_mangle)]
#[allow(non_snake_case)]
extern "system" fn vkNegotiateLoaderLayerInterfaceVersion(terms: &mut Negotiation) -> vk::Result {
    if terms.version < 2 {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    terms.version = 2;
    terms.instance_function = Some(instance_function);
    terms.device_function = Some(device_function);
    terms.physical_device_function = std::ptr::null();
    vk::Result::SUCCESS
}

fn erased(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: whoever asks for a function by name casts it back to that name's type.
    unsafe { std::mem::transmute(function) }
}

unsafe extern "system" fn instance_function(instance: vk::Instance, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    match name.to_bytes() {
        b"vkGetInstanceProcAddr" => erased(instance_function as *const ()),
        b"vkGetDeviceProcAddr" => erased(device_function as *const ()),
        b"vkCreateInstance" => erased(creation::create_instance as *const ()),
        b"vkDestroyInstance" => erased(creation::destroy_instance as *const ()),
        b"vkCreateDevice" => erased(creation::create_device as *const ()),
        b"vkDestroyDevice" => erased(creation::destroy_device as *const ()),
        _ => {
            let next = creation::Instance::of(instance)?.find(name)?;
            // The loader asks the instance for the device's functions that belong to an instance's extension.
            let hook = hooks::named(name).filter(|_| name.to_bytes().windows(10).any(|part| part == b"DebugUtils"));
            hook.or(Some(next))
        }
    }
}

unsafe extern "system" fn device_function(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    match name.to_bytes() {
        b"vkGetDeviceProcAddr" => erased(device_function as *const ()),
        b"vkDestroyDevice" => erased(creation::destroy_device as *const ()),
        _ => {
            let next = device::Device::of(device)?.find(name)?;
            hooks::named(name).or(Some(next))
        }
    }
}

/// # Safety
/// `first` points at `count` values, or is null.
unsafe fn list<'a, T>(first: *const T, count: u32) -> &'a [T] {
    // SAFETY: as the caller promises.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count as usize) } }
}

/// # Safety
/// `next` is a valid `pNext` chain.
unsafe fn chain<'a>(next: *const c_void) -> impl Iterator<Item = *const vk::BaseInStructure<'a>> {
    let valid = |link: *const vk::BaseInStructure<'a>| (!link.is_null()).then_some(link);
    // SAFETY: as the caller promises.
    std::iter::successors(valid(next.cast()), move |&link| valid(unsafe { (*link).p_next }))
}

/// # Safety
/// `next` is a valid `pNext` chain.
unsafe fn chained<'a, T: vk::TaggedStructure>(next: *const c_void) -> Option<&'a T> {
    // SAFETY: a link's tag tells its type.
    unsafe { chain(next).find(|&link| (*link).s_type == T::STRUCTURE_TYPE).map(|link| &*link.cast()) }
}
