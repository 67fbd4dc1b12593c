module attributes {transform.with_named_sequence} {
  transform.named_sequence @sub(%h: !transform.any_op {transform.readonly}) -> !transform.any_op { transform.yield %h : !transform.any_op }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %fixed = transform.param.constant [64] -> !transform.any_param
    %way = transform.tune.knob<"way"> = 1 from options = [0, 1] -> !transform.param<i64>
    %size = transform.tune.alternatives<"size"> selected_region = %way attributes {a.b} : !transform.param<i64> -> !transform.any_param {
      %open = transform.tune.knob<"small"> options = [2, 4] {a.b} -> !transform.any_param
      transform.yield %open : !transform.any_param
    }
    transform.tune.alternatives<"extra"> selected_region = 0 {}, {}
    %m = transform.structured.match ops{["linalg.generic"]} attributes {a} in %root : (!transform.any_op) -> !transform.any_op
    %m2 = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.op<"linalg.generic">
    transform.debug.emit_param_as_remark %size, "hi" at %m : !transform.any_param, !transform.any_op
    transform.debug.emit_remark_at %m, "x" : !transform.any_op
    %t, %l = transform.structured.tile_using_for %m tile_sizes [%way, 0] interchange = [1, 0] : (!transform.any_op, !transform.param<i64>) -> (!transform.any_op, !transform.any_op)
    %t2, %l2 = transform.structured.tile_using_forall %t tile_sizes [%way, 2] : (!transform.any_op, !transform.param<i64>) -> (!transform.any_op, !transform.any_op)
    %g = transform.structured.generalize %t2 : (!transform.any_op) -> !transform.any_op
    %r = transform.include @sub failures(suppress) (%g) : (!transform.any_op) -> !transform.any_op
    %mm = transform.merge_handles deduplicate %r, %l2 : !transform.any_op
    %p:2 = transform.split_handle %mm : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.sequence %l : !transform.any_op failures(suppress) { ^bb0(%x: !transform.any_op): transform.yield }
    %t3, %l3 = transform.structured.tile_using_forall %p#0 num_threads [2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
