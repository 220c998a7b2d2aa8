"Lets Zygote, and so Flux, differentiate `softmax`, `logsoftmax` and `logsumexp`."
module SoftlyChainRulesCoreExt

using ChainRulesCore: ChainRulesCore, AbstractZero, NoTangent, ProjectTo, @thunk, unthunk
using Softly: Options, differentiable, pullback

tangent(::Nothing, ::Nothing) = NoTangent()
tangent(argument, gradient::Function) = @thunk ProjectTo(argument)(gradient())
tangent(argument, gradient) = ProjectTo(argument)(gradient)

function ChainRulesCore.rrule(::typeof(differentiable), operation::Val, x, scale, bias, bias_scale, sink; others...)
    arguments = (x, scale, bias, bias_scale, sink)
    y = differentiable(operation, arguments...; others...)
    function back(upstream)
        dy = unthunk(upstream)
        dy isa AbstractZero && return (NoTangent(), NoTangent(), map(Returns(dy), arguments)...)
        gradients = pullback(operation, dy, y, x, Options(; scale, bias, bias_scale, sink, others...))
        return (NoTangent(), NoTangent(), map(tangent, arguments, gradients)...)
    end
    return y, back
end

end
