//! Graphs run their nodes, and refuse those that could race on a card.

use crate::harness::{
    Launch, allocate, assert_fault, download, driver, enter, launch_graph, on, ptx, simulate, status, upload,
};
use cudarc::driver::sys::{self, CUresult::*};
use std::ptr;

/// Kernels that touch one byte of every four.
fn writer(byte: u32, buffer: u64) -> Launch {
    Launch::body(&format!("st.global.u8 [%global+{byte}], {};", byte + 1), 32, buffer)
}

fn reader(byte: u32, buffer: u64) -> Launch {
    Launch::body(&format!("ld.global.u8 %r0, [%global+{byte}];"), 32, buffer)
}

#[test]
fn nodes_without_a_path_may_not_share_a_written_byte() {
    on("h100", || {
        let buffer = upload(&[0_u32; 32]);
        let side_by_side = |first: Launch, second: Launch| {
            let graph = driver!(cuGraphCreate(out, 0));
            let root = reader(3, buffer).add_to(graph, &[]);
            first.add_to(graph, &[root]);
            second.add_to(graph, &[root]);
            launch_graph(graph)
        };
        assert_eq!(side_by_side(writer(0, buffer), writer(1, buffer)), CUDA_SUCCESS);
        assert_eq!(download::<u32>(buffer, 32), [0x0201; 32]);
        assert_eq!(side_by_side(writer(3, buffer), reader(2, buffer)), CUDA_SUCCESS);
        assert_eq!(side_by_side(reader(1, buffer), reader(1, buffer)), CUDA_SUCCESS);
        for (first, second) in [(writer as fn(_, _) -> _, writer as fn(_, _) -> _), (writer, reader), (reader, writer)]
        {
            let words = ["race between graph nodes", "node 1 (test) and node 2 (test)", "byte 1 of"];
            assert_fault(side_by_side(first(1, buffer), second(1, buffer)), CUDA_ERROR_LAUNCH_FAILED, &words);
        }
    });
}

#[test]
fn a_path_through_other_nodes_orders_them() {
    on("h100", || {
        let (buffer, graph) = (allocate(128), driver!(cuGraphCreate(out, 0)));
        let first = writer(0, buffer).add_to(graph, &[]);
        let between = Launch::body("", 32, 0).add_to(graph, &[first]);
        reader(0, buffer).add_to(graph, &[between]);
        assert_eq!(launch_graph(graph), CUDA_SUCCESS);
    });
}

#[test]
fn an_executable_graph_outlives_its_graph_but_not_its_buffers() {
    on("h100", || {
        let (buffer, graph) = (upload(&[0_u32; 32]), driver!(cuGraphCreate(out, 0)));
        Launch::body("red.global.add.u32 [%global], 1;", 32, buffer).add_to(graph, &[]);
        let executable = driver!(cuGraphInstantiateWithFlags(out, graph, 0));
        driver!(cuGraphDestroy(graph));
        let launch = || status!(cuGraphLaunch(executable, ptr::null_mut()));
        assert_eq!([launch(), launch()], [CUDA_SUCCESS; 2]);
        assert_eq!(download::<u32>(buffer, 32), [2; 32]);
        driver!(cuMemFree_v2(buffer));
        assert_fault(launch(), CUDA_ERROR_ILLEGAL_ADDRESS, &["use after free", "graph node 0"]);
        driver!(cuGraphExecDestroy(executable));
        assert_fault(launch(), CUDA_ERROR_INVALID_HANDLE, &["ExecutableGraph"]);
    });
}

const PROGRAMMATIC: sys::CUgraphEdgeData =
    sys::CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

#[test]
fn an_overlapping_kernel_must_wait_before_it_touches_what_those_before_it_use() {
    on("h100", || {
        let buffer = upload(&[0_u32; 64]);
        // The first writes byte 0 of each word and reads byte 1, and the second writes byte 2.
        let after_two = |body: &str| {
            let graph = driver!(cuGraphCreate(out, 0));
            let first = "st.global.u8 [%global], 1; ld.global.u8 %r0, [%global+1];";
            let nodes = [first, "griddepcontrol.wait; st.global.u8 [%global+2], 1;", body].map(|body| {
                let kernel = Launch::of(ptx(90, "", body).as_bytes(), "test");
                Launch { grid: [2, 1, 1], block: [64, 1, 1], arguments: vec![buffer], ..kernel }.add_to(graph, &[])
            });
            driver!(cuGraphAddDependencies_v2(
                graph,
                nodes.as_ptr(),
                nodes[1..].as_ptr(),
                [PROGRAMMATIC; 2].as_ptr(),
                2
            ));
            launch_graph(graph)
        };
        let planted = [
            ("ld.global.u8 %r0, [%global+2];", "node 1"),
            ("ld.global.u8 %r0, [%global];", "node 0"),
            ("st.global.u8 [%global+1], 1;", "node 0"),
        ];
        for (access, rival) in planted {
            let (words, first_warp) = ([rival, "node 2", "not yet run"], "setp.lt.u32 %p0, %t, 32; @%p0");
            assert_eq!(after_two(&format!("griddepcontrol.wait; {access}")), CUDA_SUCCESS);
            assert_fault(after_two(&format!("{access} griddepcontrol.wait;")), CUDA_ERROR_LAUNCH_FAILED, &words);
            assert_eq!(after_two(&format!("{first_warp} griddepcontrol.wait; bar.sync 0; {access}")), CUDA_SUCCESS);
            let status = after_two(&format!("{first_warp} griddepcontrol.wait; {access}"));
            assert_fault(status, CUDA_ERROR_LAUNCH_FAILED, &words);
        }
        assert_eq!(after_two("ld.global.u8 %r0, [%global+1]; griddepcontrol.wait;"), CUDA_SUCCESS);
        let status = after_two("setp.eq.u32 %p0, %b, 0; @%p0 griddepcontrol.wait;");
        assert_fault(status, CUDA_ERROR_LAUNCH_FAILED, &["never runs griddepcontrol.wait", "block [1, 0, 0]"]);
    });
}

fn join_two_kernels(edge: sys::CUgraphEdgeData) -> sys::CUresult {
    let graph = driver!(cuGraphCreate(out, 0));
    let [first, second] = [(); 2].map(|()| Launch::body("", 32, 0).add_to(graph, &[]));
    status!(cuGraphAddDependencies_v2(graph, &first, &second, &edge, 1))
}

#[test]
fn a_programmatic_edge_needs_hopper_and_its_port() {
    simulate(&[("GDFC_SIM_CARD", "rtx3060,h100")], || {
        enter(0);
        assert_fault(join_two_kernels(PROGRAMMATIC), CUDA_ERROR_NOT_SUPPORTED, &["compute capability 9.0"]);
        enter(1);
        assert_eq!(join_two_kernels(PROGRAMMATIC), CUDA_SUCCESS);
        let status = join_two_kernels(sys::CUgraphEdgeData { from_port: 0, ..PROGRAMMATIC });
        assert_fault(status, CUDA_ERROR_INVALID_VALUE, &["do not go together"]);
    });
}

#[test]
fn a_programmatic_edge_needs_a_driver_that_has_them() {
    simulate(&[("GDFC_SIM_DRIVER_VERSION", "12020")], || {
        enter(0);
        assert_fault(join_two_kernels(PROGRAMMATIC), CUDA_ERROR_NOT_FOUND, &["before 12.3"]);
    });
}
