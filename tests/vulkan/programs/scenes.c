// Ways of using Vulkan that the example does not. `scenes NAME` prints a checksum of its result.

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"

enum { SIDE = 64, BYTES = SIDE * SIDE * 4 };
static const Point NONE;
static Buffer staging, data, picture;
static VkDescriptorSet set;

static VkCommandBuffer primary(Queue queue) { return begin_commands(queue, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 0); }

static VkCommandBuffer ended(VkCommandBuffer commands) {
    CHECK(vkEndCommandBuffer(commands));
    return commands;
}

static VkCommandBuffer upload(VkDeviceSize bytes) {
    VkCommandBuffer commands = primary(TRANSFER);
    vkCmdCopyBuffer(commands, staging.handle, data.handle, 1, &(VkBufferCopy){0, 0, bytes});
    barrier(commands);
    return ended(commands);
}

static VkCommandBuffer frame(VkCommandBufferLevel level, VkCommandBufferUsageFlags flags) {
    VkCommandBuffer commands = begin_commands(GRAPHICS, level, flags);
    shade(commands, set, picture, 2000);
    return ended(commands);
}

static void draw(Point wait) {
    submit(GRAPHICS, frame(VK_COMMAND_BUFFER_LEVEL_PRIMARY, 0), wait, NONE, VK_NULL_HANDLE);
}

static void simultaneous(void) {
    VkCommandBufferUsageFlags flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    VkCommandBuffer shared = frame(VK_COMMAND_BUFFER_LEVEL_PRIMARY, flags);
    VkCommandBuffer inner = frame(VK_COMMAND_BUFFER_LEVEL_SECONDARY, flags), outer = primary(GRAPHICS);
    // On lavapipe both are one queue, which so gets both versions of submit.
    for (int round = 0; round < 6; round++) submit(round % 2 ? GRAPHICS : COMPUTE, shared, NONE, NONE, VK_NULL_HANDLE);
    for (int round = 0; round < 2; round++) vkCmdExecuteCommands(outer, 1, &inner);
    run_now(outer);
}

static void image(void) {
    VkImage image;
    VkImageCreateInfo info = {INFO(IMAGE_CREATE_INFO),
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = VK_FORMAT_R8G8B8A8_UNORM,
                              .extent = {SIDE, SIDE, 1},
                              .mipLevels = 1,
                              .arrayLayers = 1,
                              .samples = 1,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    CHECK(vkCreateImage(gpu.device, &info, NULL, &image));
    Buffer room = make_buffer("room", 4 * BYTES, ON_DEVICE);
    CHECK(vkBindImageMemory(gpu.device, image, room.memory, 0));
    VkCommandBuffer commands = primary(GRAPHICS);
    VkImageMemoryBarrier layout = {INFO(IMAGE_MEMORY_BARRIER), .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                   .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = image,
                                   .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    vkCmdPipelineBarrier(commands, all, all, 0, 0, NULL, 0, NULL, 1, &layout);
    VkBufferImageCopy region = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, .imageExtent = info.extent};
    vkCmdCopyBufferToImage(commands, staging.handle, image, layout.newLayout, 1, &region);
    barrier(commands);
    region.imageExtent.height /= 2;
    vkCmdCopyImageToBuffer(commands, image, layout.newLayout, picture.handle, 1, &region);
    run_now(commands);
    vkDestroyImage(gpu.device, image, NULL);
    drop_buffer(room);
}

// No command may lie between the two halves of a render pass, not even a timestamp.
static void suspended(void) {
    VkCommandBuffer halves[2];
    for (int half = 0; half < 2; half++) {
        VkRenderingInfo info = {INFO(RENDERING_INFO), .renderArea.extent = {SIDE, SIDE}, .layerCount = 1,
                                .flags = half ? VK_RENDERING_RESUMING_BIT : VK_RENDERING_SUSPENDING_BIT};
        vkCmdBeginRendering(halves[half] = primary(GRAPHICS), &info);
        vkCmdEndRendering(halves[half]);
        ended(halves[half]);
    }
    VkSubmitInfo both = {INFO(SUBMIT_INFO), .commandBufferCount = 2, .pCommandBuffers = halves};
    CHECK(vkQueueSubmit(gpu.queues[GRAPHICS], 1, &both, VK_NULL_HANDLE));
}

static void bindless(void) {
    VkDescriptorPoolSize textures = {VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 100};
    VkDescriptorSetLayoutBinding binding = {0, textures.type, textures.descriptorCount, VK_SHADER_STAGE_COMPUTE_BIT};
    VkDescriptorSetLayoutCreateInfo of_set = {INFO(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), NULL, 0, 1, &binding};
    VkDescriptorSetLayout sets[2] = {gpu.set_layout};
    CHECK(vkCreateDescriptorSetLayout(gpu.device, &of_set, NULL, &sets[1]));
    VkPipelineLayoutCreateInfo of_layout = {INFO(PIPELINE_LAYOUT_CREATE_INFO), NULL, 0, 2, sets};
    VkPipelineLayout layout;
    CHECK(vkCreatePipelineLayout(gpu.device, &of_layout, NULL, &layout));
    VkDescriptorPoolCreateInfo of_pool = {INFO(DESCRIPTOR_POOL_CREATE_INFO), NULL, 0, 1, 1, &textures};
    VkDescriptorSetAllocateInfo of_array = {INFO(DESCRIPTOR_SET_ALLOCATE_INFO), NULL, NULL, 1, &sets[1]};
    CHECK(vkCreateDescriptorPool(gpu.device, &of_pool, NULL, &of_array.descriptorPool));
    VkDescriptorSet array;
    CHECK(vkAllocateDescriptorSets(gpu.device, &of_array, &array));

    submit(TRANSFER, upload(BYTES), NONE, NONE, VK_NULL_HANDLE);
    CHECK(vkQueueWaitIdle(gpu.queues[TRANSFER]));
    VkCommandBuffer commands = primary(GRAPHICS);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 1, 1, &array, 0, NULL);
    shade(commands, set, picture, 1);
    run_now(commands);
}

static void signalled_later(void) {
    Point go = {make_timeline(), 1};
    draw(go);
    usleep(50000);
    CHECK(vkSignalSemaphore(gpu.device, &(VkSemaphoreSignalInfo){INFO(SEMAPHORE_SIGNAL_INFO), NULL, go.semaphore, 1}));
    CHECK(vkDeviceWaitIdle(gpu.device));
    vkDestroySemaphore(gpu.device, go.semaphore, NULL);
}

static void polled_fence(void) {
    VkFence fence;
    CHECK(vkCreateFence(gpu.device, &(VkFenceCreateInfo){INFO(FENCE_CREATE_INFO)}, NULL, &fence));
    submit(TRANSFER, upload(BYTES), NONE, NONE, fence);
    while (vkGetFenceStatus(gpu.device, fence) == VK_NOT_READY) continue;
    vkDestroyFence(gpu.device, fence, NULL);
    draw(NONE);
}

static void binary_semaphore(void) {
    Point there = {.value = 1};
    CHECK(vkCreateSemaphore(gpu.device, &(VkSemaphoreCreateInfo){INFO(SEMAPHORE_CREATE_INFO)}, NULL, &there.semaphore));
    submit(TRANSFER, upload(BYTES), NONE, there, VK_NULL_HANDLE);
    draw(there);
    CHECK(vkDeviceWaitIdle(gpu.device));
    vkDestroySemaphore(gpu.device, there.semaphore, NULL);
}

static void unordered(VkDeviceSize bytes) {
    submit(TRANSFER, upload(bytes), NONE, NONE, VK_NULL_HANDLE);
    draw(NONE);
}

// The upload reaches the data through a second buffer on its memory.
static void aliased(VkBufferCreateFlags flags) {
    Buffer twin = data;
    VkBufferCreateInfo info = {INFO(BUFFER_CREATE_INFO), .flags = flags, .size = BYTES,
                               .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    CHECK(vkCreateBuffer(gpu.device, &info, NULL, &twin.handle));
    if (flags) {
        bind_pages(TRANSFER, twin, NONE, NONE);
        CHECK(vkDeviceWaitIdle(gpu.device));
    } else {
        CHECK(vkBindBufferMemory(gpu.device, twin.handle, data.memory, 0));
    }
    VkCommandBuffer commands = primary(TRANSFER);
    copy(commands, staging, 0, twin);
    submit(TRANSFER, ended(commands), NONE, NONE, VK_NULL_HANDLE);
    draw(NONE);
    CHECK(vkDeviceWaitIdle(gpu.device));
    vkDestroyBuffer(gpu.device, twin.handle, NULL);
}

int main(int count, char **words) {
    const char *scene = words[count - 1];
    open_gpu();
    staging = make_buffer("staging", BYTES, ON_HOST);
    for (uint32_t word = 0; word < BYTES / 4; word++) staging.mapped[word] = word * word;
    data = make_buffer("data", BYTES, ON_DEVICE), picture = make_buffer("picture", BYTES, ON_DEVICE);
    set = make_set(data, picture);
    VkCommandBuffer commands = primary(GRAPHICS);
    vkCmdFillBuffer(commands, data.handle, 0, BYTES, 1);
    vkCmdFillBuffer(commands, picture.handle, 0, BYTES, 2);
    run_now(commands);

    if (!strcmp(scene, "simultaneous")) simultaneous();
    else if (!strcmp(scene, "image")) image();
    else if (!strcmp(scene, "signalled_later")) signalled_later();
    else if (!strcmp(scene, "polled_fence")) polled_fence();
    else if (!strcmp(scene, "binary_semaphore")) binary_semaphore();
    else if (!strcmp(scene, "unordered")) unordered(BYTES);
    else if (!strcmp(scene, "unordered_part")) unordered(BYTES / 2);
    else if (!strcmp(scene, "suspended")) suspended();
    else if (!strcmp(scene, "bindless")) bindless();
    else if (!strcmp(scene, "aliased")) aliased(0);
    else if (!strcmp(scene, "sparse"))
        aliased(VK_BUFFER_CREATE_SPARSE_BINDING_BIT | VK_BUFFER_CREATE_SPARSE_ALIASED_BIT);
    else if (!strcmp(scene, "leak")) make_timeline();
    else return 2;

    CHECK(vkDeviceWaitIdle(gpu.device));
    printf("%u\n", checksum(picture));
    drop_buffer(staging), drop_buffer(data), drop_buffer(picture);
    close_gpu();
}
