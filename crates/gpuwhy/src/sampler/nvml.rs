//! NVIDIA's gauges, from the driver's management library.

use gpuwhy_capture::format::keys::device as key;
use gpuwhy_capture::format::{Vendor, metrics};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{
    field_id, nvmlFieldValue_t, nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT as UNSIGNED_INT,
};

use super::gauges::{self, Gpu, Values};

const PCIE_GT_PER_S: [&str; 6] = ["2.5", "5.0", "8.0", "16.0", "32.0", "64.0"];
const ALL_LINKS: u32 = u32::MAX;

pub struct Card {
    device: Device<'static>,
    /// When NVLink's totals were last read, in µs, and what had been received and sent by then, in KiB.
    nvlink: Option<(i64, [u64; 2])>,
}

/// Whole GPUs in the order of `nvidia-smi`, each followed by its MIG instances.
pub fn cards() -> Vec<(Gpu, Card)> {
    // Shutting it down would only delay the end of the run.
    let Ok(nvml) = Nvml::init().map(|nvml| &*Box::leak(Box::new(nvml))) else { return Vec::new() };
    let mut cards = Vec::new();
    for index in 0..nvml.device_count().unwrap_or(0) {
        let Ok(whole) = nvml.device_by_index(index) else { continue };
        let slots = 0..whole.mig_device_count().unwrap_or(0);
        let instances: Vec<_> = slots.filter_map(|slot| whole.mig_device_by_index(slot).ok()).collect();
        let devices = std::iter::once(whole).chain(instances);
        cards.extend(devices.map(|device| (describe(&device, index), Card { device, nvlink: None })));
    }
    cards
}

/// The wrapper can ask only about a field's first link, so this asks NVML itself. The first of each pair is the field's
/// id, and the second its link. Gives the time of the reading in µs, and the values.
fn read_fields<const N: usize>(device: &Device, wanted: [(u32, u32); N]) -> Option<(i64, [u64; N])> {
    let ask = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().ok()?;
    // SAFETY: zeros are a valid field, there are `N` of them, and `valueType` says which member of the union is set.
    unsafe {
        let mut fields = wanted.map(|(id, link)| nvmlFieldValue_t { fieldId: id, scopeId: link, ..std::mem::zeroed() });
        let is_known = ask(device.handle(), N as i32, fields.as_mut_ptr()) == 0
            && fields.iter().all(|field| field.nvmlReturn == 0);
        let value = |field: nvmlFieldValue_t| match field.valueType {
            UNSIGNED_INT => u64::from(field.value.uiVal),
            _ => field.value.ullVal,
        };
        is_known.then(|| (fields[0].timestamp, fields.map(value)))
    }
}

/// The sum over the active links, which NVML gives in MB/s. `None` unless it tells of every link.
fn c2c_bytes_per_s(device: &Device, links: u32) -> Option<u64> {
    let field = |id, link| read_fields(device, [(id, link)]).map(|(_, [value])| value);
    let rate = |link| match field(field_id::NVML_FI_DEV_C2C_LINK_GET_STATUS, link)? {
        0 => Some(0),
        _ => field(field_id::NVML_FI_DEV_C2C_LINK_GET_MAX_BW, link)?.checked_mul(1_000_000),
    };
    (0..links).try_fold(0u64, |sum, link| sum.checked_add(rate(link)?)).filter(|&sum| sum > 0)
}

fn describe(device: &Device, index: u32) -> Gpu {
    let speed = |generation: u32| Some(PCIE_GT_PER_S.get(generation.checked_sub(1)? as usize)?.to_string());
    let watts = |milliwatts: u32| (milliwatts / 1000).to_string();
    let c2c_links = read_fields(device, [(field_id::NVML_FI_DEV_C2C_LINK_COUNT, 0)])
        .and_then(|(_, [links])| u32::try_from(links).ok())
        .filter(|&links| links > 0);
    let properties = [
        (key::VENDOR, Some(Vendor::Nvidia.as_str().to_owned())),
        (key::MACHINE_INDEX, Some(index.to_string())),
        (key::NAME, device.name().ok()),
        // CUDA knows a MIG instance by the same number, but does not say that it is one.
        (key::UUID, device.uuid().ok().map(|uuid| uuid.replace("MIG-", "GPU-"))),
        (key::POWER_LIMIT_WATTS, device.enforced_power_limit().ok().map(watts)),
        (key::MOST_POWER_WATTS, device.power_management_limit_constraints().ok().map(|it| watts(it.max_limit))),
        (key::PCIE_GT_PER_S, device.max_pcie_link_gen().ok().and_then(speed)),
        (
            key::PCIE_LANES,
            device.current_pcie_link_width().ok().filter(|&lanes| lanes > 0).map(|lanes| lanes.to_string()),
        ),
        (key::C2C_LINKS, c2c_links.map(|links| links.to_string())),
        (key::C2C_BYTES_PER_S, c2c_links.and_then(|links| c2c_bytes_per_s(device, links)).map(|rate| rate.to_string())),
    ];
    Gpu { properties: properties.into_iter().filter_map(|(key, value)| Some((key, value?))).collect() }
}

impl Card {
    pub fn read(&mut self, with_pcie: bool) -> Values {
        let nvlink = self.nvlink_rates();
        let device = &self.device;
        let (busy, memory) = (device.utilization_rates().ok(), device.memory_info().ok());
        let reasons = device.current_throttle_reasons().ok();
        let throttled = |by| reasons.map(|reasons| if reasons.intersects(by) { 100.0 } else { 0.0 });
        let pcie =
            |way| with_pcie.then(|| device.pcie_throughput(way).ok()).flatten().map(|kib| f64::from(kib) * 1024.0);
        let others = [
            (metrics::UTILIZATION, busy.as_ref().map(|busy| busy.gpu.into())),
            (metrics::MEMORY_BUSY, busy.as_ref().map(|busy| busy.memory.into())),
            (metrics::SM_CLOCK, device.clock_info(Clock::SM).ok().map(f64::from)),
            (metrics::MEMORY_CLOCK, device.clock_info(Clock::Memory).ok().map(f64::from)),
            (metrics::POWER, device.power_usage().ok().map(|milliwatts| f64::from(milliwatts / 1000))),
            (metrics::TEMPERATURE, device.temperature(TemperatureSensor::Gpu).ok().map(f64::from)),
            (metrics::THROTTLED_BY_POWER, throttled(ThrottleReasons::SW_POWER_CAP)),
            (
                metrics::THROTTLED_BY_HEAT,
                throttled(ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN),
            ),
            (
                metrics::THROTTLED_BY_HARDWARE,
                throttled(ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
            ),
            (metrics::PROCESSES, device.running_compute_processes_count().ok().map(f64::from)),
            (metrics::NVLINK_RECEIVED, nvlink.map(|rates| rates[0])),
            (metrics::NVLINK_SENT, nvlink.map(|rates| rates[1])),
            (metrics::PCIE_RECEIVED, pcie(PcieUtilCounter::Receive)),
            (metrics::PCIE_SENT, pcie(PcieUtilCounter::Send)),
        ];
        let (used, total) = memory.map(|memory| (memory.used as f64, memory.total as f64)).unzip();
        gauges::known(gauges::memory(used, total).into_iter().chain(others))
    }

    /// Of all links together, since the last reading.
    fn nvlink_rates(&mut self) -> Option<[f64; 2]> {
        let ids = [field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX];
        let (time_us, totals) = read_fields(&self.device, ids.map(|id| (id, ALL_LINKS)))?;
        let (then_us, before) = self.nvlink.replace((time_us, totals)).filter(|(then_us, _)| *then_us < time_us)?;
        let rate = |way: usize| {
            Some((totals[way].checked_sub(before[way])? as f64 * 1024e6 / (time_us - then_us) as f64).round())
        };
        Some([rate(0)?, rate(1)?])
    }
}
