// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-verify --ferrule-autodiff

!t = tensor<4xf32>
func.func @linalg(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{'linalg.exp' op cannot be differentiated}}
  %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %seeds = "ferrule.seed"(%y, %x) : (!t, !t) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, !t) -> !t
  return %dx : !t
}

// -----

!t = tensor<4xf32>
func.func @open_ended(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{cannot differentiate an open-ended while loop}}
  %y = scf.while (%h = %x) : (!t) -> !t {
    %flag = tensor.extract %p[] : tensor<i1>
    scf.condition(%flag) %h : !t
  } do {
  ^bb0(%h: !t):
    scf.yield %h : !t
  }
  %seeds = "ferrule.seed"(%y, %x) : (!t, !t) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, !t) -> !t
  return %dx : !t
}

// -----

!t = tensor<4xf32>
func.func @not_seeds(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{needs seeds that come from 'ferrule.seed'}}
  %y = "ferrule.gradient"(%p, %x) : (tensor<i1>, !t) -> !t
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func @seeds_as_data(%x: !t, %p: tensor<i1>) -> !t {
  %seeds = "ferrule.seed"(%x, %x) : (!t, !t) -> tensor<i1>
  // expected-error @below {{reads seeds, which only 'ferrule.gradient' can}}
  %0 = "ferrule.logical_not"(%seeds) : (tensor<i1>) -> tensor<i1>
  return %x : !t
}

// -----

!t = tensor<4xf32>
func.func @integer_seed(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{needs operands of type float32}}
  %seeds = "ferrule.seed"(%p, %p) : (tensor<i1>, tensor<i1>) -> tensor<i1>
  return %x : !t
}

// -----

!t = tensor<4xf32>
func.func @outer_variable(%x: !t, %p: tensor<i1>) -> !t {
  %flag = tensor.extract %p[] : tensor<i1>
  %y = scf.if %flag -> !t {
    %0 = "ferrule.exp"(%x) : (!t) -> !t
    %seeds = "ferrule.seed"(%0, %x) : (!t, !t) -> tensor<i1>
    // expected-error @below {{needs its variable in the block of what is differentiated}}
    %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, !t) -> !t
    scf.yield %dx : !t
  } else {
    scf.yield %x : !t
  }
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func @scalar_results(%x: !t, %p: tensor<i1>) -> !t {
  %flag = tensor.extract %p[] : tensor<i1>
  // expected-error @below {{must be one block that passes on only tensors}}
  %y, %same = scf.if %flag -> (!t, i1) {
    %0 = "ferrule.stop_gradient"(%x) : (!t) -> !t
    scf.yield %0, %flag : !t, i1
  } else {
    scf.yield %x, %flag : !t, i1
  }
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func @stray_cotangent(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{must be directly inside an 'scf.execute_region'}}
  %y = "ferrule.cotangent"(%x) : (!t) -> !t
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func @wrong_supply(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{needs a cotangent of type tensor<4xf32>, not tensor<i1>}}
  "ferrule.supply"(%x, %p) : (!t, tensor<i1>) -> ()
  return %x : !t
}

// -----

!t = tensor<4xf32>
func.func @closed_over(%x: !t, %p: tensor<i1>) -> !t {
  // expected-error @below {{by a value that it closes over}}
  %y = scf.execute_region -> !t {
    %0 = "ferrule.exp"(%x) : (!t) -> !t
    scf.yield %0 : !t
  } {ferrule.custom_gradient}
  %seeds = "ferrule.seed"(%y, %x) : (!t, !t) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, !t) -> !t
  return %dx : !t
}

// -----

!t = tensor<4xf32>
func.func @not_yielded(%x: !t, %p: tensor<i1>) -> !t {
  %y = scf.execute_region -> !t {
    %0 = "ferrule.exp"(%x) : (!t) -> !t
    // expected-error @below {{needs a value that its region yields once}}
    %1 = "ferrule.cotangent"(%x) : (!t) -> !t
    scf.yield %0 : !t
  } {ferrule.custom_gradient}
  return %y : !t
}

// -----

!t = tensor<4xf32>
func.func @yields_cotangent(%x: !t, %p: tensor<i1>) -> !t {
  %y = scf.execute_region -> !t {
    %0 = "ferrule.cotangent"(%x) : (!t) -> !t
    // expected-error @below {{must give values that are computed before the first 'ferrule.cotangent'}}
    scf.yield %0 : !t
  } {ferrule.custom_gradient}
  return %y : !t
}
