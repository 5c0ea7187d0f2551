// Halves x until its first element is at most 1, negates it if that took more than two steps,
// and then adds the numbers 1, 3, 5, ... that are below its length.
func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<i32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %limit = arith.constant 1.0 : f32
  %half = arith.constant 0.5 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %small, %steps = scf.while (%y = %x, %count = %zero) : (tensor<?xf32>, i32) -> (tensor<?xf32>, i32) {
    %first = tensor.extract %y[%c0] : tensor<?xf32>
    %is_large = arith.cmpf ogt, %first, %limit : f32
    scf.condition(%is_large) %y, %count : tensor<?xf32>, i32
  } do {
  ^bb0(%y: tensor<?xf32>, %count: i32):
    %halves = linalg.fill ins(%half : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
    %halved = arith.mulf %y, %halves : tensor<?xf32>
    %next = arith.addi %count, %one : i32
    scf.yield %halved, %next : tensor<?xf32>, i32
  }
  %took_long = arith.cmpi sgt, %steps, %two : i32
  %signed = scf.if %took_long -> tensor<?xf32> {
    %negated = arith.negf %small : tensor<?xf32>
    scf.yield %negated : tensor<?xf32>
  } else {
    scf.yield %small : tensor<?xf32>
  }
  %total = scf.for %i = %c1 to %n step %c2 iter_args(%y = %signed) -> tensor<?xf32> {
    %integer = arith.index_cast %i : index to i32
    %number = arith.sitofp %integer : i32 to f32
    %numbers = linalg.fill ins(%number : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
    %sum = arith.addf %y, %numbers : tensor<?xf32>
    scf.yield %sum : tensor<?xf32>
  }
  %blank = tensor.empty() : tensor<i32>
  %count = linalg.fill ins(%steps : i32) outs(%blank : tensor<i32>) -> tensor<i32>
  return %total, %count : tensor<?xf32>, tensor<i32>
}
