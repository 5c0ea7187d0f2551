// RUN: ferrule-opt %s --verify-diagnostics --ferrule-plan-buffers

!t = tensor<4xf32>
!i = tensor<4xi32>
func.func private @permute(%x: !t, %i: !i) -> (!t {ferrule.dims = ["4"]}) attributes {ferrule.kernel = "scatter"} {
  // expected-error @below {{must overwrite an argument of its dispatch that nothing else reads}}
  %0 = "ferrule.scatter"(%x, %i, %x) : (!t, !i, !t) -> !t
  return %0 : !t
}

func.func @f(%x: !t {ferrule.dims = ["4"]}, %i: !i {ferrule.dims = ["4"]}) -> !t attributes {ferrule.host} {
  %0 = call @permute(%x, %i) : (!t, !i) -> !t
  return %0 : !t
}
