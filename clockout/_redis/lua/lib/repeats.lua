-- For writes that leave no other trace of having happened: the reply that this call was given before, if any.
function earlier_reply(nonce)
  return call('GET', Key.once .. nonce)
end

function remember_reply(nonce, reply)
  call('SET', Key.once .. nonce, reply, 'EX', Const.repeat_window)
  return reply
end

-- For a script that a workflow runs inside a decision. If Redis loses its writes, it loses this proof with them, and
-- the decision is not committed. Other callers of such a script give none.
function leave_proof(proof)
  if proof then remember_reply(proof, '') end
end
